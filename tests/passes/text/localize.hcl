# RUN: hcl opt %s -p localize,simplify | filecheck %s
hcl 1
module "top" next @20
param A@1: int32[9]
param C@2: int32[8]
alloc B@3: int32[9]
stage B@4 {
  for i@5 in range(0, 9) {
    B@3[i@5] = A@1[i@5] * 2:int32
  }
}
stage C@6 {
  for x@7 in range(0, 8) {
    C@2[x@7] = B@3[x@7] + B@3[x@7 + 1]
  }
}
schedule cache_read(id=packed@10, source=B@3, loop=x@7)
end
# CHECK:      for x@7
# CHECK-NEXT:   alloc packed@10: int32[2] kind tile of B@3
# CHECK:        C@2[x@7] = packed@10[0] + packed@10[1]
