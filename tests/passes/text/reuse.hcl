# RUN: hcl opt %s -p reuse,simplify | filecheck %s
# RUN: hcl opt %s -p reuse-rings,simplify | filecheck %s --check-prefix RING
# RUN: hcl opt %s -p prune-reuse | filecheck %s --check-prefix PRUNED
hcl 1
module "top" next @20
param A@1: int32[6, 80]
param B@2: int32[4, 80]
stage B@3 {
  for y@4 in range(0, 4) {
    for x@5 in range(0, 80) {
      B@2[y@4, x@5] = A@1[y@4, x@5] + A@1[y@4 + 2, x@5]
    }
  }
}
schedule reuse_at(id=lines@10, source=A@1, loop=y@4)
end
# CHECK: alloc lines@10: int32[3, 80] kind reuse of A@1
# CHECK: for y@4 in range(0, 6)
# CHECK:   = lines@10[0, x@5] + lines@10[2, x@5]
# RING:  alloc lines@10: int32[3, 80] kind reuse of A@1
# RING:    = lines@10[{{.*}} % 3, x@5] + lines@10[{{.*}} % 3, x@5]
# PRUNED-NOT: schedule
# PRUNED: note "lines needs no buffer on a CPU
