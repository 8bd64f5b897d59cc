"""The language that programs are written in: types, tensors, control flow and functions."""
