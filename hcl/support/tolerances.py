"""How far two correct runs may differ. Integers and fixed point may not differ at all."""

# For each width of float, a share of the largest result: a reordered sum rounds differently.
TOLERANCES = {32: 1e-4, 64: 1e-10}
