"""Times and checks launches on a device. `client` is the side that the pipeline sees."""
