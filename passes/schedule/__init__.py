"""Schedule primitives: each is proven safe or raises ScheduleError."""
