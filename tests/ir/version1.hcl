hcl 1
module "every form" next @40
param A@1: int8[4, 6]
param "out put"@2: fixed12_4_nearest_saturate[4]
param again@3: float32[1] optional
alloc table@4: uint8[2] data "0309"
alloc Q@5: int8[4] kind fifo of A@1 depth 2
stage first@6 outline {
  for y@7 in range(0, 4) pipeline(2) unroll {
    alloc sum@8: int32[1] kind temporary
    sum@8[0] = 0:int32
    reduce x.inner@10 in range(0, 5) {
      let t@11 = int32(A@1[y@7, x.inner@10]) - int32(A@1[y@7, x.inner@10 + 1])
      sum@8[0] = sum@8[0] + select(t@11 < 0:int32 && not(y@7 == 3), neg(t@11), max(t@11, 1:int32))
    }
    "out put"@2[y@7] = fixed12_4_nearest_saturate(sum@8[0] * int32(table@4[y@7 % 2]))
    push Q@5, A@1[y@7, 0]
  }
}
alloc held@12: int8[1] kind temporary
while t@13 1:uint1 {
  pop Q@5 to held@12[0]
  if held@12[0] >= 12:int8 {
    break t@13
  } else {
    print("%d;", (held@12[0] + 1:int8) * 2:int8)
  }
}
assert(A@1[checked(index(held@12[0]) - 12, 4, "A"), 0] == 0:int8, "\"first\" is %d\n", held@12[0])
again@3[0] = bitcast(1069547520:uint32, float32) + -0.25:float32
schedule reuse_at(id=window@14, source=A@1, loop=x.inner@10)
schedule partition(buffer=window@14, kind=cyclic, dim=2, factor=2)
schedule layout(buffer=table@4, shape=[1, 2])
replaced x@9 by split with x.inner@10
note "kept as it is"
end
