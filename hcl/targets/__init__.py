"""The back ends, each described by one record."""
