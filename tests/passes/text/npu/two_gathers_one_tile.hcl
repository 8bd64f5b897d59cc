# RUN: not hcl opt %s -p npu-allocate | filecheck %s
# The same fault, where the cache hands out the very same tile.
hcl 1
module "top" next @30 placed
param X@1: int32[1000] in dram
param P@2: int32[2, 4] in dram
param B@3: int32[4] in dram
device {
  alloc at@4: int32[2, 4] kind tile of P@2 in scratchpad at 0
  alloc first@5: int32[4] kind tile of X@1 in scratchpad at 32
  alloc second@6: int32[4] kind tile of X@1 in scratchpad at 48
  stage t@7 dma {
    for r@8 in range(0, 2) { for i@9 in range(0, 4) { at@4[r@8, i@9] = P@2[r@8, i@9] } }
  }
  stage t@10 dma {
    for i@11 in range(0, 4) { first@5[i@11] = X@1[index(at@4[0, i@11])] }
  }
  stage t@12 dma {
    for i@13 in range(0, 4) { first@5[i@13] = X@1[index(at@4[1, i@13])] }
  }
  stage t@14 vector {
    for i@15 in range(0, 4) lanes { first@5[i@15] = first@5[i@15] - first@5[i@15] }
  }
  stage t@16 dma {
    for i@17 in range(0, 4) { B@3[i@17] = first@5[i@17] }
  }
}
end
# CHECK: two gathers land in first; each access needs a tile of its own
