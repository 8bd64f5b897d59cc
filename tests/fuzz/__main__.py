"""`python -m tests.fuzz --accepted N --seed S` runs a campaign; `--show SEED` explains one case."""

import argparse
import itertools
import os
import sys
import time
from contextlib import closing

from tests.fuzz.campaign import LEAST_LEGAL_SHARE, Score, describe, outcomes


def _at_least(least):
    def integer(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--accepted", type=_at_least(1), default=1000, help="schedules to test")
    parser.add_argument("--seed", type=_at_least(0), default=0, help="the first case's seed")
    parser.add_argument("--jobs", type=_at_least(1), default=os.cpu_count(), help="processes")
    parser.add_argument("--show", type=_at_least(0), metavar="SEED", help="print and shrink a case")
    options = parser.parse_args(arguments)
    if options.show is not None:
        (outcome,) = outcomes([options.show])
        print(describe(outcome))
        return int(outcome.failure is not None)

    score, start = Score(), time.monotonic()
    try:
        with closing(outcomes(itertools.count(options.seed), options.jobs)) as stream:
            while score.accepted < options.accepted:
                score.add(outcome := next(stream))
                if outcome.failure:
                    print(f"seed {outcome.seed}: {outcome.failure.cause}", file=sys.stderr)
                if outcome.is_accepted and score.accepted % 1000 == 0:
                    print(f"{score.accepted} accepted so far", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
    print(f"{score}\n{time.monotonic() - start:.0f} s")
    is_complete = score.accepted >= options.accepted
    return int(bool(score.failures) or score.legal_share < LEAST_LEGAL_SHARE or not is_complete)


if __name__ == "__main__":
    sys.exit(main())
