# RUN: hcl opt %s -p placement,npu-memories,npu-resident | filecheck %s
hcl 1
module "top" next @9
npu "small" {
  systolic(rows=4, columns=4, dataflow=ws)
  scratchpad(bytes=256)
}
param A@1: int32[64]
alloc small@2: int32[1]
alloc large@3: int32[64]
small@2[0] = A@1[0]
for x@4 in range(0, 64) {
  large@3[x@4] = A@1[x@4] + small@2[0]
}
for x@5 in range(0, 64) {
  A@1[x@5] = large@3[63 - x@5]
}
end
# CHECK: param A@1: int32[64] in dram
# CHECK: alloc small@2: int32[1] in scratchpad at 0
# CHECK-NEXT: alloc large@3: int32[64] in dram
