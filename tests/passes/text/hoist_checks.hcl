# RUN: hcl opt %s -p bounds,hoist-checks | filecheck %s
hcl 1
module "top" next @9
param N@1: int32[1]
param A@2: int32[2003]
param B@3: int32[2000]
for i@4 in range(0, 2000) {
  B@3[i@4] = A@2[index(N@1[0]) + i@4] + A@2[index(A@2[i@4])]
}
end
# CHECK:      if index(N@1[0]) >= 0 && index(N@1[0]) + 1999 < 2003 {
# CHECK-NEXT:   for i@4
# CHECK-NEXT:     B@3[i@4] = A@2[index(N@1[0]) + i@4] + A@2[checked(
# CHECK:      } else {
# CHECK:          = A@2[checked(index(N@1[0])
