"""Pure functions from Module to Module, and the analyses that justify them."""
