# RUN: hcl opt %s -p npu-ignored | filecheck %s
hcl 1
module "top" next @9
param A@1: int32[8]
for x@3 in range(0, 8) pipeline(1) {
  A@1[x@3] = A@1[x@3] + 1:int32
}
schedule partition(buffer=A@1, kind=cyclic, factor=2)
end
# CHECK: for x@3 in range(0, 8) {
# CHECK-NOT: schedule
# CHECK: note "pipeline on x has no effect on an NPU"
# CHECK-NEXT: note "the partition of A has no effect on an NPU"
