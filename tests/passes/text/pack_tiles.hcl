# The lanes run over j, so j goes last, and the rows past the end of B become zeros.
# RUN: hcl opt %s -p pack-tiles | filecheck %s
hcl 1
module "top" next @20
param B@1: int32[6, 3]
param C@2: int32[6]
for o@3 in range(0, 2) {
  alloc T@4: int32[4, 3] kind tile of B@1
  for a@5 in range(0, 4) {
    if 4 * o@3 + a@5 < 6 {
      for b@6 in range(0, 3) {
        T@4[a@5, b@6] = B@1[4 * o@3 + a@5, b@6]
      }
    }
  }
  for k@7 in range(0, 3) {
    for j@8 in range(0, 4) vectorize {
      if 4 * o@3 + j@8 < 6 {
        C@2[4 * o@3 + j@8] = C@2[4 * o@3 + j@8] + T@4[j@8, k@7]
      }
    }
  }
}
end
# CHECK:      alloc T@4: int32[3, 4]
# CHECK-NEXT: for T.0@20 in range(0, 3) {
# CHECK-NEXT: for T.1@21 in range(0, 4) vectorize {
# CHECK-NEXT: T@4[T.0@20, T.1@21] = select(4 * o@3 + T.1@21 < 6, B@1[4 * o@3 + T.1@21, T.0@20], 0:int32)
# CHECK:      + T@4[k@7, j@8]
