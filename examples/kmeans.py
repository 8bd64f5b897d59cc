"""k-means clustering of integer points, by a fixed number of rounds of Lloyd's algorithm."""

import numpy as np

import hcl

POINTS, DIMENSIONS, CLUSTERS, ROUNDS = 400, 8, 5, 10


def kmeans(points, means):
    labels = hcl.compute((POINTS,), lambda p: 0, "labels")
    d = hcl.reduce_axis(0, DIMENSIONS, "d")

    def nearest(p):
        label, least = hcl.scalar(0, "label"), hcl.scalar(2**31 - 1, "least")
        with hcl.for_(0, CLUSTERS, name="c") as c:
            gap = points[p, d] - means[c, d]
            distance = hcl.scalar(hcl.sum(gap * gap, axis=d), "distance")
            with hcl.if_(distance.v < least.v):
                label.v, least.v = c, distance.v
        return label.v

    with hcl.for_(0, ROUNDS, tag="rounds"):
        hcl.update(labels, nearest, "assign")
        counts = hcl.compute((CLUSTERS,), lambda c: 0, "counts")
        sums = hcl.compute(means.shape, lambda c, d: 0, "sums")

        def gather(p):
            counts[labels[p]] += 1
            with hcl.for_(0, DIMENSIONS, name="d") as d:
                sums[labels[p], d] += points[p, d]

        def centre(c, d):
            return hcl.select(counts[c] > 0, sums[c, d] // counts[c], means[c, d])

        hcl.mutate((POINTS,), gather, "gather")
        hcl.update(means, centre, "move")
    return labels


points = hcl.placeholder((POINTS, DIMENSIONS), "points", hcl.Int(8))
means = hcl.placeholder((CLUSTERS, DIMENSIONS), "means", hcl.Int(8))
schedule = hcl.create_schedule([points, means], kmeans)
block, _ = schedule[kmeans.assign].split(kmeans.assign.p, factor=64)
schedule[kmeans.assign].parallel(block)
schedule[kmeans.assign].pipeline(kmeans.assign.c)
schedule[kmeans.gather].pipeline(kmeans.gather.p)
for tensor in (points, means, kmeans.sums):
    schedule.partition(tensor, dim=2)


def reference(points, means):
    means = means.astype(int)
    for _ in range(ROUNDS):
        labels = ((points[:, None] - means) ** 2).sum(axis=2).argmin(axis=1)
        for c in np.unique(labels):
            means[c] = np.floor(points[labels == c].mean(axis=0))
    return means, labels


def main():
    rng = np.random.default_rng(0)
    centres = rng.integers(-80, 80, (CLUSTERS, DIMENSIONS))
    data = (rng.choice(centres, POINTS) + rng.integers(-40, 40, points.shape)).astype(np.int8)
    found, labels = data[:CLUSTERS].copy(), np.empty(POINTS, np.int32)
    expected_means, expected_labels = reference(data, found)
    hcl.build(schedule)(data, found, labels)

    np.testing.assert_array_equal(found, expected_means)
    np.testing.assert_array_equal(labels, expected_labels)
    print(f"{POINTS} points fall into clusters of {np.bincount(labels).tolist()}, as in NumPy.")


if __name__ == "__main__":
    main()
