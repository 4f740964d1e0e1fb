"""Times and checks launches on a device. `worker` is the side that the other packages see."""
