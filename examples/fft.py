"""A radix-2 fast Fourier transform, with one pipelined stage for each level of butterflies."""

import numpy as np

import hcl

LEVELS = 8
SIZE = 1 << LEVELS
REAL = hcl.Float(32)
RE, IM = 0, 1


def butterflies(source, twiddles, level):
    """Join pairs of transforms of 2^level points into transforms of twice as many."""
    half, groups = 1 << level, SIZE >> (level + 1)
    joined = hcl.compute(source.shape, lambda k, part: 0, f"joined{level}", REAL)

    def butterfly(group, k):
        low = group * 2 * half + k
        even, odd, twiddle = source[low], source[low + half], twiddles[k * groups]
        turned = {
            RE: odd[RE] * twiddle[RE] - odd[IM] * twiddle[IM],
            IM: odd[RE] * twiddle[IM] + odd[IM] * twiddle[RE],
        }
        for part in (RE, IM):
            joined[low, part] = even[part] + turned[part]
            joined[low + half, part] = even[part] - turned[part]

    hcl.mutate((groups, half), butterfly, f"level{level}")
    return joined


def fft(signal):
    roots = np.exp(-2j * np.pi * np.arange(SIZE // 2) / SIZE)
    twiddles = hcl.const_tensor(np.stack([roots.real, roots.imag], axis=1), "twiddles", REAL)
    data = hcl.compute(
        signal.shape, lambda k, part: signal[k[0:LEVELS].reverse(), part], "bit_reversed", REAL
    )
    for level in range(LEVELS):
        data = butterflies(data, twiddles, level)
    return data


schedule = hcl.create_schedule([hcl.placeholder((SIZE, 2), "signal", REAL)], fft)
schedule.partition(fft.twiddles, dim=2)
for tensor in hcl.match(fft, r"bit_reversed|joined\d+"):
    schedule.partition(tensor, dim=2)
    schedule[tensor].pipeline(tensor.k)
for stage in hcl.match(fft, r"level\d+"):
    # With the groups innermost, butterflies that share a twiddle run one after another.
    schedule[stage].reorder(stage.k, stage.group)
    schedule[stage].pipeline(stage.group)


def main():
    signal = np.random.default_rng(0).uniform(-1, 1, (SIZE, 2)).astype(np.float32)
    spectrum = np.empty_like(signal)
    hcl.build(schedule)(signal, spectrum)

    error = np.abs(spectrum @ [1, 1j] - np.fft.fft(signal @ [1, 1j])).max()
    assert error < 1e-4
    print(f"A transform of {SIZE} points in {REAL}: within {error:.1e} of NumPy's.")


if __name__ == "__main__":
    main()
