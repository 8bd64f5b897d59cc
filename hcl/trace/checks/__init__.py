"""Catches Python that does not mean under tracing what it appears to mean."""
