# RUN: not hcl opt %s -p bounds | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[8]
for x@3 in range(0, 8) {
  A@1[x@3] = A@1[x@3 + 1]
}
end
# CHECK: bounds_refused.hcl:6:{{.*}} is out of range at x=7
