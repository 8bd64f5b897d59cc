# The first nest keeps to its own columns. The second reads the column before.
# RUN: hcl opt %s -p auto-vectorize | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[50, 50]
for j@3 in range(0, 50) {
  for k@4 in range(1, 50) {
    A@1[0, j@3] = A@1[0, j@3] + A@1[k@4, j@3]
  }
}
for j@5 in range(1, 50) {
  for k@6 in range(1, 50) {
    A@1[0, j@5] = A@1[0, j@5 - 1] + A@1[k@6, j@5]
  }
}
end
# CHECK:     for j@3 in range(0, 50) vectorize(32) {
# CHECK-NOT: vectorize
# CHECK:     end
