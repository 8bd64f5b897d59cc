# RUN: hcl opt %s -p layout,simplify | filecheck %s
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
schedule layout(buffer=B@3, shape=[3, 3])
end
# CHECK: alloc B@3: int32[3, 3]
# CHECK: B@3[i@5 // 3, i@5 % 3] =
