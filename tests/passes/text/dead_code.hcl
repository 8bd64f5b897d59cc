# A store straight after its allocation, and a scalar that only feeds a dead temporary.
# RUN: hcl opt %s -p dead-code | filecheck %s
hcl 1
module "top" next @9
param X@1: float32[4, 8]
param Y@2: float32[4, 8]
alloc scale@3: float32[1]
scale@3[0] = 0.5:float32
alloc dead@4: float32[4, 8]
dead@4[0, 0] = 1.0:float32
for i@5 in range(0, 4) {
  for j@6 in range(0, 8) {
    let t@7 = dead@4[0, 0]
    dead@4[i@5, j@6] = t@7 + scale@3[0]
    Y@2[i@5, j@6] = X@1[i@5, j@6] * 0.5:float32
  }
}
end
# CHECK:      param Y@2
# CHECK-NEXT: for i@5
# CHECK-NEXT:   for j@6
# CHECK-NEXT:     Y@2[i@5, j@6] = X@1[i@5, j@6] * 0.5:float32
# CHECK-NEXT:   }
