# Row 0 of T is never read, row 1 is first overwritten, and U only fed what is dead.
# RUN: hcl opt %s -p dead-stores | filecheck %s
hcl 1
module "top" next @12
param A@1: int32[8]
param B@2: int32[8]
alloc T@3: int32[2, 8]
alloc U@4: int32[8]
alloc last@5: int32[1]
last@5[0] = 7:int32
for i@6 in range(0, 8) {
  U@4[i@6] = A@1[i@6] * 3:int32
  T@3[0, i@6] = U@4[i@6]
  T@3[1, i@6] = U@4[i@6]
  B@2[i@6] = 0:int32
}
for j@7 in range(0, 8) {
  T@3[0, j@7] = T@3[0, j@7] + 1:int32
  T@3[1, j@7] = A@1[j@7]
  last@5[0] = T@3[1, j@7]
  B@2[j@7] = last@5[0]
  A@1[j@7] = A@1[j@7]
}
end
# CHECK:      alloc T@3
# CHECK-NEXT: alloc last@5
# CHECK-NEXT: for j@7
# CHECK-NEXT:   T@3[1, j@7] = A@1[j@7]
# CHECK-NEXT:   last@5[0] = T@3[1, j@7]
# CHECK-NEXT:   B@2[j@7] = last@5[0]
# CHECK-NEXT: }
