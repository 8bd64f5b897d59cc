"""Passes and analyses for FPGA designs."""
