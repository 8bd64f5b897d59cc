# Elements of `sum` past the edge are never read. Those of `kept` are, so its guard stays.
# RUN: hcl opt %s -p whole-tiles | filecheck %s
hcl 1
module "top" next @20
param A@1: int32[10]
param B@2: int32[10]
for o@3 in range(0, 3) {
  alloc sum@4: int32[4] kind temporary
  alloc kept@5: int32[4] kind temporary
  for j@6 in range(0, 4) vectorize {
    kept@5[j@6] = 5:int32
    if 4 * o@3 + j@6 < 10 {
      sum@4[j@6] = A@1[4 * o@3 + j@6]
    }
    if 4 * o@3 + j@6 < 10 {
      kept@5[j@6] = 1:int32
    }
  }
  for j@7 in range(0, 4) {
    if 4 * o@3 + j@7 < 10 {
      B@2[4 * o@3 + j@7] = sum@4[j@7] + kept@5[3 - j@7]
    }
  }
}
end
# CHECK:      kept@5[j@6] = 5
# CHECK-NEXT: sum@4[j@6] = select(4 * o@3 + j@6 < 10, A@1[4 * o@3 + j@6], 0:int32)
# CHECK-NEXT: if 4 * o@3 + j@6 < 10 {
