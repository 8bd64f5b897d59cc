"""The lowest layer, which every other may use: errors, source locations, limits and files."""
