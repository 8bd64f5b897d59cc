"""Descriptions of FPGAs, NPUs and boards, and the TOML files of the built-in ones."""
