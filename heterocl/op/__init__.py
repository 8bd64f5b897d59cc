"""Operator libraries that HeteroCL programs import."""

from . import bnn

__all__ = ["bnn"]
