"""The simulated NPU beside a real TPUv3, SCALE-Sim and an exhaustive search for tiles."""
