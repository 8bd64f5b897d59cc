"""The `hcl` command, with one module for each of its subcommands."""
