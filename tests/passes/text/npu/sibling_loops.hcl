# RUN: not hcl opt %s -p npu-allocate | filecheck %s
# PyTorchSim used a value that one loop had loaded in the loop after it.
hcl 1
module "top" next @20 placed
param B@1: int32[4] in dram
device {
  alloc tile@2: int32[4] kind tile of B@1 in scratchpad at 0
  stage t@3 dma {
    for i@4 in range(0, 4) { tile@2[i@4] = B@1[i@4] }
  }
  stage t@5 vector {
    for i@6 in range(0, 4) lanes { let loaded@7 = tile@2[i@6] }
  }
  stage t@8 vector {
    for i@9 in range(0, 4) lanes { tile@2[i@9] = loaded@7 }
  }
}
end
# CHECK: sibling_loops.hcl:15:{{.*}}variable @7 is not in scope
