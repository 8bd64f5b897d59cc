# RUN: not hcl opt %s -p check-hints | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[8]
for x@3 in range(1, 8) parallel {
  A@1[x@3] = A@1[x@3 - 1]
}
end
# CHECK: cannot run x in parallel: iteration (x=1) writes A[x]
