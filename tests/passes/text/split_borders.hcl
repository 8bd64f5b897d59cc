# RUN: hcl opt %s -p split-borders,simplify | filecheck %s
hcl 1
module "top" next @20
param A@1: int32[600]
for x@3 in range(0, 600) {
  A@1[x@3] = select(x@3 >= 2, A@1[x@3 - 2], 0:int32) + A@1[min(x@3 + 3, 599)]
}
end
# CHECK:      in range(0, 2)
# CHECK:      for x@3 in range(2, 597)
# CHECK-NEXT:   A@1[x@3] = A@1[x@3 - 2] + A@1[x@3 + 3]
# CHECK:      in range(597, 600)
