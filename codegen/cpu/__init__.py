"""Native code through llvmlite, in this process."""
