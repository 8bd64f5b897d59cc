"""The kernels of public synthesis reports, written in hcl, and the figures of those reports."""
