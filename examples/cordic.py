"""Cosine and sine in fixed point by CORDIC, which needs only shifts and additions."""

import numpy as np

import hcl

COUNT, STEPS = 1000, 16
REAL = hcl.Fixed(22, 20)
TANGENTS = 0.5 ** np.arange(STEPS)
# Each rotation lengthens the vector, so it starts short by the product of those gains.
START_LENGTH = float(np.prod(np.cos(np.arctan(TANGENTS))))


def cordic(angles):
    turns = hcl.const_tensor(np.arctan(TANGENTS), "turns", REAL)
    cos = hcl.compute(angles.shape, lambda i: 0, "cos", REAL)
    sin = hcl.compute(angles.shape, lambda i: 0, "sin", REAL)

    def rotate(i):
        x, y = hcl.scalar(START_LENGTH, "x", REAL), hcl.scalar(0, "y", REAL)
        remaining = hcl.scalar(angles[i], "remaining", REAL)
        with hcl.for_(0, STEPS, name="step") as step:
            dx, dy = hcl.scalar(y.v >> step, "dx", REAL), hcl.scalar(x.v >> step, "dy", REAL)
            with hcl.if_(remaining.v >= 0):
                x.v -= dx.v
                y.v += dy.v
                remaining.v -= turns[step]
            with hcl.else_():
                x.v += dx.v
                y.v -= dy.v
                remaining.v += turns[step]
        cos[i], sin[i] = x.v, y.v

    hcl.mutate(angles.shape, rotate, "rotate")
    return cos, sin


schedule = hcl.create_schedule([hcl.placeholder((COUNT,), "angles", REAL)], cordic)
schedule[cordic.rotate].unroll(cordic.rotate.step)
schedule[cordic.rotate].pipeline(cordic.rotate.i)
schedule.partition(cordic.turns)


def main():
    angles = np.linspace(-np.pi / 2, np.pi / 2, COUNT)
    cos, sin = np.empty(COUNT), np.empty(COUNT)
    hcl.build(schedule)(angles, cos, sin)

    error = np.abs([cos - np.cos(angles), sin - np.sin(angles)]).max()
    # The last rotation bounds the angle left over, and rounding adds less than that again.
    assert error < 2 * TANGENTS[-1]
    print(f"{COUNT} angles in {STEPS} steps of {REAL}: within {error:.1e} of NumPy.")


if __name__ == "__main__":
    main()
