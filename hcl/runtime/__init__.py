"""Built programs: they check their arguments, run, and report on the last run."""
