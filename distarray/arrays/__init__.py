"""`DistArray`, its construction, and dispatch to routines, of which it knows none."""
