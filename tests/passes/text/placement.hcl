# RUN: hcl opt %s -p placement | filecheck %s
# RUN: hcl opt %s -p one-memory | filecheck %s --check-prefix CPU
hcl 1
module "top" next @20
param A@1: int32[9]
param C@2: int32[8]
alloc B@3: int32[9]
stage B@4 {
  for i@5 in range(0, 9) {
    B@3[i@5] = A@1[i@5] * 2:int32
  }
}
stage C@6 {
  for x@7 in range(0, 8) {
    C@2[x@7] = B@3[x@7] + B@3[x@7 + 1]
  }
}
schedule move(buffer=A@1, place=device)
schedule move(buffer=B@3, place=host)
end
# CHECK:   transfer A@1 to
# CHECK:   device {
# CHECK:     stage B@4
# CHECK:   transfer {{.*}} to B@3
# CHECK:   stage C@6
# CPU-NOT: {{transfer|schedule}}
# CPU:     end
