# RUN: hcl opt %s -p npu-tile,simplify | filecheck %s
hcl 1
module "top" next @9 placed
npu "small" {
  systolic(rows=4, columns=4, dataflow=ws)
  scratchpad(bytes=256)
}
param A@1: int8[2, 3] in dram
param B@2: int8[3, 4] in dram
param C@3: int32[2, 4] in dram
device {
  for i@4 in range(0, 2) {
    for k@5 in range(0, 3) {
      for j@6 in range(0, 4) {
        C@3[i@4, j@6] = C@3[i@4, j@6] + int32(A@1[i@4, k@5]) * int32(B@2[k@5, j@6])
      }
    }
  }
}
end
# CHECK: stage top@{{[0-9]+}} array {
# CHECK-NEXT: for i@{{[0-9]+}} in range(0, 2) array_m {
# CHECK-NEXT: for k@{{[0-9]+}} in range(0, 3) array_k {
# CHECK-NEXT: for j@{{[0-9]+}} in range(0, 4) array_n {
