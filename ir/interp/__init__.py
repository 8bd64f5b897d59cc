"""The reference interpreter, and the run-time errors that every back end shares with it."""
