# RUN: hcl opt %s -p npu-users-tiles,npu-loop-bounds,simplify | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[10]
for x.outer@4 in range(0, 3) {
  for x.inner@5 in range(0, 4) {
    if 4 * x.outer@4 + x.inner@5 < 10 {
      A@1[4 * x.outer@4 + x.inner@5] = 1:int32
    }
  }
}
replaced x@3 by split with x.outer@4, x.inner@5
end
# CHECK: for x.outer@4 in range(0, 3) tiles {
# CHECK-NEXT: for x.inner@5 in range(0, min(4, 10 - 4 * x.outer@4)) tile {
# CHECK-NEXT: A@1[
