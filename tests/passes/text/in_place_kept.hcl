# The caller's input is never overwritten, nor is a value that the update itself still reads.
# RUN: hcl opt %s -p in-place | filecheck %s
hcl 1
module "top" next @20
param A@1: int32[4]
param B@2: int32[4]
alloc T@3: int32[4]
stage of_input@4 {
  for i@5 in range(0, 4) {
    T@3[i@5] = A@1[i@5]
  }
}
T@3[0] = 9:int32
stage of_live@6 {
  for i@7 in range(0, 4) {
    B@2[i@7] = T@3[i@7]
  }
}
for i@8 in range(0, 4) {
  B@2[i@8] = B@2[i@8] + T@3[3 - i@8]
}
end
# CHECK: T@3[i@5] = A@1[i@5]
# CHECK: B@2[i@7] = T@3[i@7]
