# RUN: hcl opt %s -p npu-fuse | filecheck %s
hcl 1
module "top" next @20 placed
npu "small" {
  systolic(rows=4, columns=4, dataflow=ws)
  scratchpad(bytes=256)
}
param A@1: int32[16, 4] in dram
param B@2: int32[16, 4] in dram
device {
  alloc T@3: int32[16, 4] in chip
  stage T@4 {
    for i@5 in range(0, 16) {
      for j@6 in range(0, 4) {
        T@3[i@5, j@6] = A@1[i@5, j@6] * 3:int32
      }
    }
  }
  stage B@7 {
    for i@8 in range(0, 16) {
      for j@9 in range(0, 4) {
        B@2[i@8, j@9] = T@3[i@8, 3 - j@9]
      }
    }
  }
}
end
# B reads along a row of T, so the stages share the loop over rows only.
# CHECK: device {
# CHECK-NEXT: stage "T+B"@4 {
# CHECK-NEXT: for i@5 in range(0, 16) {
# CHECK-NEXT: alloc T@3: int32[4] in chip
# CHECK: B@2[i@5, j@9] = T@3[3 - j@9]
