"""The C library that intercepts a program's OpenCL calls: building it, feeding it and running under it."""
