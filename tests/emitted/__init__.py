"""Runs what `hcl build` emits with compilers that are not ours, beside the interpreter."""
