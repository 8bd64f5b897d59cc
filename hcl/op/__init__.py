"""Operator libraries that HeteroCL programs import."""
