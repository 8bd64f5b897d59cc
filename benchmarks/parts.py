"""The command line of a benchmark that comes in parts."""

import argparse


def chosen_parts(package, description, known):
    """Those that the command line names, or else all."""
    parser = argparse.ArgumentParser(f"python -m {package}", description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(known)}")
    parts = parser.parse_args().parts or known
    if unknown := set(parts) - set(known):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    return parts
