"""The parts of a report that no one target owns: what a run logs, and the rows made from it."""
