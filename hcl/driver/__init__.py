"""The entry points that take a schedule through a target: build, verify, export and projects."""
