"""Shows that a launch has no data race, by working out the addresses of all its work-items."""
