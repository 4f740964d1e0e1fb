/* Knows which bytes of a buffer are the padding of a 3-vector or a structure, where a store may leave anything.
   tuner/layer/read_backs.py writes the file that says so for each kernel's arguments. */
#pragma once

#include "launch.h"

struct padding {
    /* For each byte of an element, '1' if it is padding. NULL if there is none. */
    const char *marks;
    /* The bytes of an element, and how far into one the buffer starts. */
    size_t period, phase;
};

/* A buffer has the padding of the latest argument that it was. */
void note_padding(const struct launch *launch);

struct padding padding_of(cl_mem buffer);
