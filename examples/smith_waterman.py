"""Smith-Waterman: the score of the best local alignment of a query with each of many DNA reads."""

import itertools

import numpy as np

import hcl

READS, READ_LENGTH, QUERY_LENGTH = 64, 48, 12
MATCH, MISMATCH, GAP = 2, -1, -2
BASE, SCORE = hcl.UInt(2), hcl.Int(8)


def align(query, reads):
    def best_score(read):
        # One row of the table is enough: row[j] is the best alignment that ends at query[j].
        row = hcl.compute(query.shape, lambda j: 0, "row", SCORE)
        best = hcl.scalar(0, "best", SCORE)
        with hcl.for_(0, READ_LENGTH, name="i") as i:
            left, diagonal = hcl.scalar(0, "left", SCORE), hcl.scalar(0, "diagonal", SCORE)
            with hcl.for_(0, QUERY_LENGTH, name="position") as j:
                paired = diagonal.v + hcl.select(reads[read, i] == query[j], MATCH, MISMATCH)
                skipped = hcl.maximum(left.v, row[j]) + GAP
                left.v = hcl.maximum(hcl.maximum(paired, skipped), 0)
                diagonal.v = row[j]
                row[j] = left.v
                best.v = hcl.maximum(best.v, left.v)
        return best.v

    return hcl.compute((READS,), best_score, "scores", SCORE)


query = hcl.placeholder((QUERY_LENGTH,), "query", BASE)
reads = hcl.placeholder((READS, READ_LENGTH), "reads", BASE)
schedule = hcl.create_schedule([query, reads], align)
schedule[align.scores].parallel(align.scores.read)
schedule[align.scores].pipeline(align.scores.i)
schedule.partition(query)
schedule.partition(align.row)


def reference(query, read):
    table = np.zeros((len(read) + 1, len(query) + 1), int)
    for i, j in itertools.product(range(len(read)), range(len(query))):
        paired = table[i, j] + (MATCH if read[i] == query[j] else MISMATCH)
        table[i + 1, j + 1] = max(0, paired, table[i, j + 1] + GAP, table[i + 1, j] + GAP)
    return table.max()


def main():
    rng = np.random.default_rng(0)
    pattern, texts = (rng.integers(0, 4, each.shape, np.uint8) for each in (query, reads))
    texts[17, 20 : 20 + QUERY_LENGTH] = pattern
    scores = np.empty(READS, np.int8)
    hcl.build(schedule)(pattern, texts, scores)

    np.testing.assert_array_equal(scores, [reference(pattern, text) for text in texts])
    print(f"All {READS} scores are right. The best is {scores.max()}, in read {scores.argmax()}.")


if __name__ == "__main__":
    main()
