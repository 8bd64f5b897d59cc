# RUN: hcl opt %s -p inline-calls | filecheck %s --check-prefix ALL
# RUN: hcl opt %s -p plan-calls | filecheck %s --check-prefix PLAN
hcl 2
module "calls" next @30
param A@1: int32[4, 4]
param B@2: int32[4, 4]
func clear@3(T@4: int32[4, 4], row@5: index in range(0, 4)) {
  for j@6 in range(0, 4) {
    T@4[row@5, j@6] = 0:int32
  }
}
func next@7(T@8: int32[4, 4], row@9: index in range(0, 4)) {
  T@8[row@9 + 1, 0] = 7:int32
}
func once@10(T@11: int32[4, 4]) {
  T@11[3, 3] = 9:int32
}
call clear@3(A@1, 1)
call clear@3(B@2, 2)
for i@12 in range(0, 2) unroll {
  call clear@3(B@2, i@12)
}
call next@7(A@1, 0)
call next@7(B@2, 2)
call once@10(A@1)
end

# ALL-NOT: func
# ALL: A@1[1, j@6] = 0:int32
# ALL: B@2[2, j@30] = 0:int32
# ALL-NOT: call

# Only `clear` stays, and not in the unrolled loop. Only its callers prove the index in `next`.
# PLAN: func clear@3
# PLAN-NOT: func
# PLAN: call clear@3(A@1, 1)
# PLAN-NEXT: call clear@3(B@2, 2)
# PLAN-NOT: call
# PLAN: B@2[2 + 1, 0] = 7:int32
# PLAN-NEXT: A@1[3, 3] = 9:int32
