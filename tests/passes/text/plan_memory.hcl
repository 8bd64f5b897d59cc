# D begins after B ends, so takes its memory, which grows to fit. C is in use beside both.
# RUN: hcl opt %s -p plan-memory | filecheck %s
hcl 1
module "top" next @20
param A@1: int32[8]
alloc B@2: int32[8]
for i@3 in range(0, 8) {
  B@2[i@3] = A@1[7 - i@3]
}
alloc C@4: int32[8]
for i@5 in range(0, 8) {
  C@4[i@5] = B@2[7 - i@5] + B@2[0]
}
alloc D@6: int32[2, 8]
for i@7 in range(0, 16) {
  D@6[i@7 // 8, i@7 % 8] = C@4[i@7 // 2]
}
for i@8 in range(0, 8) {
  A@1[i@8] = D@6[1, i@8]
}
end
# CHECK:     alloc B@2: int32[16]
# CHECK:     alloc C@4: int32[8]
# CHECK-NOT: alloc
# CHECK:     A@1[i@8] = B@2[8 + i@8]
