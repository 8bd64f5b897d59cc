# Each first store is overwritten only in part, only maybe, or only after it is read.
# RUN: hcl opt %s -p dead-stores | filecheck %s
hcl 1
module "top" next @12
param A@1: int32[8]
param part@2: int32[8]
param maybe@3: int32[8]
param late@4: int32[8]
for i@6 in range(0, 8) {
  part@2[i@6] = 1:int32
  maybe@3[i@6] = 2:int32
  late@4[i@6] = 3:int32
}
for j@7 in range(0, 8) {
  if j@7 < 7 {
    part@2[j@7] = A@1[j@7]
  }
  if A@1[j@7] > 1:int32 {
    maybe@3[j@7] = A@1[j@7]
  }
  late@4[j@7] = A@1[j@7]
  A@1[j@7] = late@4[7 - j@7]
}
end
# CHECK:      part@2[i@6] = 1
# CHECK-NEXT: maybe@3[i@6] = 2
# CHECK-NEXT: late@4[i@6] = 3
