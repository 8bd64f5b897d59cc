"""Operator libraries that HeteroCL programs import."""

from hcl.op import bnn

__all__ = ["bnn"]
