"""The C library that intercepts a program's OpenCL calls: building it, feeding it and running under it."""

DEFAULT_CAPTURE_MIB = 4096
