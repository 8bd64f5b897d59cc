"""`python -m tests.emitted` runs every example, PolyBench and fuzzed schedules on each target."""

import argparse
import itertools
import sys
from collections import Counter

from tests.emitted import cases
from tests.emitted.mlir import DIALECTS, operations

_BATCH = 30


def problems(batch, target, counts=None):
    """What went wrong, for each case that fails."""
    try:
        runner = cases.RUNNERS[target]([case.schedule for case in batch])
    except Exception as error:
        if len(batch) == 1:
            yield batch[0], error
            return
        yield from problems(batch[: len(batch) // 2], target, counts)
        yield from problems(batch[len(batch) // 2 :], target, counts)
        return
    for at, case in enumerate(batch):
        try:
            case.check(runner, at)
            if target == "mlir":
                used = operations(runner.texts[at])
                assert {name.partition(".")[0] for name in used} <= DIALECTS
                if counts is not None:
                    counts.update(used)
        except AssertionError as error:
            yield case, error


def main():
    parser = argparse.ArgumentParser("python -m tests.emitted", description=__doc__)
    parser.add_argument("--fuzzed", type=int, default=300, help="how many fuzzed schedules")
    parser.add_argument("--seed", type=int, default=0, help="the first one's seed")
    parser.add_argument("--only-fuzzed", action="store_true")
    parser.add_argument("--targets", nargs="+", choices=cases.RUNNERS, default=list(cases.RUNNERS))
    options = parser.parse_args()
    suites = {
        "examples": cases.examples(),
        "PolyBench": itertools.chain(cases.polybench(9, "float64"), cases.polybench(7, "float32")),
        "fuzzed": itertools.islice(cases.fuzzed(options.seed), options.fuzzed),
    }
    failures, counts = 0, Counter()
    for title, suite in list(suites.items())[2 * options.only_fuzzed :]:
        total, failed = 0, Counter()
        while batch := list(itertools.islice(suite, _BATCH)):
            total += len(batch)
            for case in (case for case in batch if not case.is_interpreted):
                print(f"{case.name} is too long to interpret, so its reference runs natively")
            for target in options.targets:
                for case, error in problems(batch, target, counts):
                    failed[target] += 1
                    print(f"{case.name} fails on {target}: {error!r:.2000}", flush=True)
        passes = (f"{total - failed[target]} on {target}" for target in options.targets)
        print(f"{title}: of {total}, these pass: {', '.join(passes)}", flush=True)
        failures += failed.total()
    for verb in ("for", "if", "load", "store") if counts else ():
        others = counts[f"scf.{verb}"] + counts[f"memref.{verb}"]
        print(f"MLIR {verb}: {counts[f'affine.{verb}']} affine, {others} not")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
