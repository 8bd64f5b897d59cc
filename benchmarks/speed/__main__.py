"""python -m benchmarks.speed [PART ...]; needs gcc and pip install -e ".[bench]".

Every output is checked. Each part runs in a process of its own, since thread counts are read once.
"""

import argparse
import os
import subprocess
import sys

PARTS = ("scheduled", "remainders", "reuse", "unscheduled", "latency", "growth", "found")
THREAD_SETTINGS = ("HCL_NUM_THREADS", "HL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for part in parts:
        for threads in sorted({1, os.cpu_count() if part == "scheduled" else 1}):
            settings = dict.fromkeys(THREAD_SETTINGS, str(threads))
            # Idle BLAS threads would otherwise spin through the others' turns.
            settings |= {"HCL_CACHE_DIR": "", "OPENBLAS_THREAD_TIMEOUT": "18"}
            command = [
                sys.executable,
                "-c",
                f"from benchmarks.speed import {part}; {part}.report()",
            ]
            subprocess.run(command, env=os.environ | settings, check=True)


if __name__ == "__main__":
    main()
