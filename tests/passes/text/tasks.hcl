# RUN: hcl opt %s -p tasks | filecheck %s
# RUN: hcl opt %s -p tasks,drop-tasks | filecheck %s --check-prefix DROPPED
hcl 2
module "m" next @20 placed
param A@1: int32[8] in port
param D@2: int32[1] in port
device {
  alloc Q@3: int32[8] kind fifo in chip depth 2
  alloc C@4: int32[8] in lutram
  alloc own@5: int32[1] in register
  stage B@6 {
    for i@7 in range(0, 8) {
      own@5[0] = A@1[i@7]
      push Q@3, own@5[0]
    }
  }
  stage C@8 {
    for i@9 in range(0, 8) {
      pop Q@3 to C@4[i@9]
    }
  }
  D@2[0] = C@4[7]
}
end

# CHECK: alloc Q@3: int32[8] kind fifo in lutram depth 2
# CHECK-NEXT: alloc C@4: int32[8] in lutram slots 2
# CHECK-NEXT: stage B@6 task {
# CHECK-NEXT: alloc own@5
# CHECK: stage C@8 task {
# CHECK: stage ""@20 task {
# CHECK-NEXT: D@2[0] = C@4[7]

# DROPPED-NOT: slots
# DROPPED-NOT: task
