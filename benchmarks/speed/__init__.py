"""Native speed and build time, each beside a peer. `python -m benchmarks.speed` runs them all."""
