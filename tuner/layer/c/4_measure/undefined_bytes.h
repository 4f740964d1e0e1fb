/* Keeps the bytes that OpenCL leaves undefined out of the digests, since they differ from run to run. */
#pragma once

#include "../3_tracking/launch.h"

/* New memory starts as zeros. No program may mind, and what nothing wrote is then the same in every run. */
void clear_new_memory(cl_mem memory);
void clear_new_svm(cl_context context, void *data, size_t size);

/* The padding of a 3-vector or a structure, where a store may leave anything. tuner/layer/logs.py writes
   the file that gives it for each kernel's arguments. */
struct padding {
    /* For each byte of an element, '1' if it is padding. NULL if there is none. */
    const char *mask;
    /* The bytes of an element, and how far into one the buffer starts. */
    size_t period, phase;
};

/* A buffer has the padding of the latest argument that it was. */
void note_padding(const struct launch *launch);

struct padding padding_of(cl_mem buffer);
