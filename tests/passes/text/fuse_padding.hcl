# RUN: hcl opt %s -p fuse-padding,simplify | filecheck %s
hcl 1
module "top" next @20
param A@1: int32[8]
param B@2: int32[8]
alloc P@3: int32[10]
stage P@4 {
  for x@5 in range(0, 10) {
    P@3[x@5] = select(x@5 >= 1 && x@5 < 9, A@1[x@5 - 1], 7:int32)
  }
}
for x@6 in range(0, 8) {
  B@2[x@6] = P@3[x@6] + P@3[x@6 + 2]
}
end
# CHECK-NOT: P@
# CHECK:     B@2[x@6] = select(x@6 >= 1, A@1[x@6 - 1], 7:int32) + select(x@6 + 2 < 9, A@1[x@6 + 1], 7:int32)
