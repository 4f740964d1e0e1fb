/* Describes a buffer or image, and copies its contents to the host. */
#pragma once

#include "launch.h"
#include "store.h"

struct memory {
    cl_mem handle;
    /* The object that holds the bytes: another one, for an image made from a buffer. */
    cl_mem storage;
    /* Zero for a buffer. */
    cl_uint image_axes;
    size_t extent[3];
    bool is_array, is_image_buffer;
    cl_image_format pixel;
    struct blob contents;
    cl_event read;
};

/* For a sub-buffer, its parent, with origin and length in `region`. Anything else encloses itself. */
cl_mem enclosing_memory(cl_mem handle, size_t region[static 2]);

/* A replay could not make two such objects share their bytes again. */
bool share_through_image(const struct memory *one, const struct memory *other);

/* These return why the memory cannot be captured, or NULL. */
const char *describe_memory(struct memory *memory, cl_mem handle);
const char *start_reading(struct memory *memory, const struct launch *launch);

char *memory_as_json(const struct memory *memory);
