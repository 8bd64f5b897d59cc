# RUN: hcl opt %s -p npu-tile,simplify,npu-allocate | filecheck %s
hcl 1
module "top" next @9 placed
npu "small" {
  systolic(rows=4, columns=4, dataflow=ws)
  scratchpad(bytes=256)
}
param X@1: int32[1000] in dram
param P@2: int32[4] in dram
param Q@3: int32[4] in dram
param B@4: int32[4] in dram
device {
  for i@5 in range(0, 4) {
    B@4[i@5] = X@1[index(P@2[i@5])] - X@1[index(Q@3[i@5])]
  }
}
end
# Two gathers of one tensor get two tiles.
# CHECK: alloc [[FIRST:X.gather@[0-9]+]]: int32[4] kind tile of X@1 in scratchpad
# CHECK: [[FIRST]][{{.*}}] = X@1[index(X.index@
# CHECK: alloc [[SECOND:X.gather@[0-9]+]]: int32[4] kind tile of X@1 in scratchpad
# CHECK: [[SECOND]][{{.*}}] = X@1[index(X.index@
# CHECK: = [[FIRST]][{{.*}}] - [[SECOND]][
