# RUN: hcl opt %s -p simplify | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[8]
param B@2: int32[8]
for x@3 in range(0, 8) {
  if x@3 >= 0 {
    B@2[(x@3 - 2) + 2] = A@1[(8 * x@3 + 3) // 8]
  }
}
end
# CHECK:      for x@3
# CHECK-NEXT:   B@2[x@3] = A@1[x@3]
# CHECK-NEXT: }
