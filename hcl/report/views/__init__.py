"""The figures of a report as terminal text, as an HTML page, and as a trace for Perfetto."""
