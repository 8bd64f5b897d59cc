"""What `hcl.autoschedule` makes of programs that have no schedule."""
