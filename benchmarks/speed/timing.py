"""Taking turns, so that whatever else the machine does slows each side alike."""

import math
import time

import numpy as np


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def shortest(calls, turns=12, burst=8):
    """The shortest time of each call, in milliseconds. Within a burst its data stays in cache."""
    times = [[min(seconds(call) for _ in range(burst)) for call in calls] for _ in range(turns)]
    return np.min(times, axis=0) * 1e3


def geometric_mean(ratios):
    return math.exp(np.mean(np.log(ratios)))
