"""A run as pure JAX on pytrees: a problem, one step, and a scan of steps."""
