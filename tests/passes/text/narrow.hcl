# RUN: hcl opt %s -p narrow | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[8]
for x@3 in range(1, 8) {
  A@1[x@3] = int32(int33(A@1[x@3 - 1]) + int33(A@1[0]))
}
end
# CHECK: A@1[x@3] = A@1[x@3 - 1] + A@1[0]
