# RUN: hcl opt %s -p bounds | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[8]
param B@2: int32[8]
for x@3 in range(0, 8) {
  B@2[x@3] = A@1[index(A@1[x@3])] + select(x@3 > 0, A@1[x@3 - 1], 0:int32)
}
end
# CHECK: B@2[x@3] = A@1[checked(index(A@1[x@3]), 8, "A")] + select(x@3 > 0, A@1[x@3 - 1], 0:int32)
