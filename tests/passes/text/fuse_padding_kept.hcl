# The source changes before the padded copy is read.
# RUN: hcl opt %s -p fuse-padding | filecheck %s
hcl 1
module "top" next @20
param A@1: int32[8]
alloc P@3: int32[10]
stage P@4 {
  for x@5 in range(0, 10) {
    P@3[x@5] = A@1[min(max(x@5 - 1, 0), 7)]
  }
}
for x@6 in range(0, 8) {
  A@1[x@6] = P@3[x@6] + P@3[x@6 + 2]
}
end
# CHECK: A@1[x@6] = P@3[x@6] + P@3[x@6 + 2]
