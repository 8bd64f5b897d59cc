"""The static hardware schedule: operations (`graph`), their cycles, II, and the loop tree."""
