# Two live values start from one buffer. The first keeps its copy; the second takes the buffer over.
# RUN: hcl opt %s -p in-place | filecheck %s
hcl 1
module "top" next @20
param P@1: int32[4]
param sums@2: int32[4]
param counts@3: int32[4]
alloc initial@4: int32[4]
for i@5 in range(0, 4) {
  initial@4[i@5] = 0:int32
}
stage first_copy@6 {
  for i@7 in range(0, 4) {
    sums@2[i@7] = initial@4[i@7]
  }
}
stage second_copy@8 {
  for i@9 in range(0, 4) {
    counts@3[i@9] = initial@4[i@9]
  }
}
for i@10 in range(0, 4) {
  let at@11 = index(P@1[i@10])
  sums@2[at@11] = sums@2[at@11] + int32(i@10)
  counts@3[at@11] = counts@3[at@11] + 1:int32
}
end
# CHECK-NOT:  alloc
# CHECK:      counts@3[i@5] = 0
# CHECK:      sums@2[i@7] = counts@3[i@7]
# CHECK-NOT:  second_copy
# CHECK:      sums@2[{{.*}}] = sums@2
# CHECK-NEXT: counts@3[{{.*}}] = counts@3
