"""`python -m hcl` is the `hcl` command."""

import sys

from hcl.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
