# RUN: hcl opt %s -p placement,npu-memories,npu-digits | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[2, 3, 4]
param B@2: int32[24]
for i@3 in range(0, 24) {
  B@2[i@3] = A@1[i@3 // 12, i@3 // 4 % 3, i@3 % 4]
}
end
# CHECK: for i@3 in range(0, 2) {
# CHECK-NEXT: for i.digit@9 in range(0, 3) {
# CHECK-NEXT: for i.digit.digit@10 in range(0, 4) {
# CHECK-NEXT: = A@1[i@3, i.digit@9, i.digit.digit@10]
