/* What is needed to recognise PyOpenCL's programs. */
#pragma once

#include "origin.h"

/* Cuts off the random line that PyOpenCL appends to defeat the driver's cache. */
void drop_random_suffix(char *source);

/* Overwrites the random letters of that line wherever a binary has them. */
void blank_random_name(unsigned char *binary, size_t size);

/* If this thread is loading a binary from PyOpenCL's cache, what that binary was built from. */
struct origin origin_in_pyopencl_cache(void);
