# With tiles of 2 and padding of 5, three tiles at each end are on the border.
# RUN: hcl opt %s -p split-borders,simplify | filecheck %s
hcl 1
module "top" next @20
param A@1: int32[590]
param B@2: int32[600]
for tile@3 in range(0, 300) {
  for x@4 in range(0, 2) {
    let t@5 = 2 * tile@3 + x@4 - 5
    B@2[t@5 + 5] = select(t@5 >= 0 && t@5 < 590, A@1[t@5], 0:int32)
  }
}
end
# CHECK:      in range(0, 3)
# CHECK:        select(
# CHECK:      for tile@3 in range(3, 297)
# CHECK:        B@2[t@5 + 5] = A@1[t@5]
# CHECK:      in range(297, 300)
# CHECK:        select(
