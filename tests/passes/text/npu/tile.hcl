# RUN: hcl opt %s -p npu-tile,simplify,npu-double-buffer,npu-allocate | filecheck %s
hcl 1
module "top" next @9 placed
npu "small" {
  systolic(rows=4, columns=4, dataflow=ws)
  scratchpad(bytes=256)
}
param A@1: int32[66] in dram
param B@2: int32[64] in dram
device {
  for t@3 in range(0, 8) tiles {
    for x@4 in range(0, 8) tile {
      B@2[8 * t@3 + x@4] = A@1[8 * t@3 + x@4] + A@1[8 * t@3 + x@4 + 2]
    }
  }
}
end
# CHECK: alloc A.halo@{{[0-9]+}}: int32[2] kind reuse of A@1 in scratchpad at 0
# CHECK-NEXT: for t@3 in range(0, 8) {
# CHECK-NEXT: alloc A.tile@{{[0-9]+}}: int32[10] kind tile of A@1 in scratchpad slots 2 at 8
# CHECK-NEXT: alloc B.tile@{{[0-9]+}}: int32[8] kind tile of B@2 in scratchpad slots 2 at 88
# CHECK: stage A.load@{{[0-9]+}} dma {
# CHECK-NEXT: for d0@{{[0-9]+}} in range(select(t@3 == 0, 0, 2), 10) {
# CHECK: stage top@{{[0-9]+}} vector {
# CHECK-NEXT: for x@{{[0-9]+}} in range(0, 8) lanes {
# CHECK: stage B.store@{{[0-9]+}} dma {
