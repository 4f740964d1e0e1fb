"""Plain data: launches, arguments, sizes, options, devices and trials."""
