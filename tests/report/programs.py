"""Programs whose reports have something in every section."""

import hcl


def streamed(name=str, size=32):
    """Host, device, host again; paths that rejoin; and a loop that misses its II."""
    A = hcl.placeholder((size, 32), name("image"))
    P = hcl.compute(A.shape, lambda y, x: A[y, x] + 1, name("prepare"))
    B = hcl.compute(A.shape, lambda y, x: 3 * P[y, x], name("scale"))
    C = hcl.compute((size - 2, 32), lambda y, x: B[y, x] + B[y + 1, x] + B[y + 2, x], name("blur"))
    D = hcl.compute(C.shape, lambda y, x: C[y, x] - B[y, x], name("detail"))
    E = hcl.compute(
        (size - 2, 8), lambda y, x: sum(D[y, 4 * x + k] for k in range(4)), name("pool")
    )
    F = hcl.compute(E.shape, lambda y, x: E[y, x] + 1, name("finish"))
    s = hcl.create_schedule([A, F])
    for stage in (B, C, D, E):
        s[stage].pipeline(1)
    s.to(P, hcl.Platform.aws_f1.xcel).to(E, hcl.Platform.aws_f1.host)
    s.partition(s.reuse_at(B, s[C], 0, name("lines")), dim=1)
    s.to(B, [s[C], s[D]]).to(C, s[D])
    return s


def product(m=64, k=96, n=48):
    X, W = hcl.placeholder((m, k), "X", "float32"), hcl.placeholder((k, n), "W", "float32")
    return hcl.create_schedule([X, W], lambda X, W: hcl.ops.matmul(X, W, name="Y"))


def chain(stages):
    """Each stage reads the one before, and every fourth one reaches further back."""
    made = [hcl.placeholder((16,), "input")]
    for at in range(stages):
        near, far = made[-1], made[-4 if at % 4 == 3 else -1]
        made.append(
            hcl.compute((16,), lambda i: near[i] + far[15 - i], f"layer{at // 4}.op{at % 4}")
        )
    return hcl.create_schedule([made[0], made[-1]])


def figures(schedule, target="fpga-sim", **options):
    return hcl.verify(schedule, target, **options).report().to_dict()
