/* Tracks memory objects and samplers: clSetKernelArg gives only bytes, which are a handle if one of these is
   alive under them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../1_base/driver.h"

/* A kernel that copied protected memory into ordinary memory would fault. */
enum object_kind { NO_OBJECT, MEMORY_OBJECT, PROTECTED_OBJECT, SAMPLER_OBJECT };

/* As in tuner/model/spans.py. Any other storage is the serial number of the object that holds the bytes. */
enum { UNKNOWN_STORAGE, HOST_STORAGE };

struct span {
    uint64_t storage;
    uintptr_t start, end;
};

struct object_info {
    /* Drivers use a handle again, but no two objects have one of these. Zero if there is no such object. */
    uint64_t serial;
    struct span span;
};

uint64_t new_serial(void);

/* A `parent`, if there is one, is retained for as long as the object lasts. */
void track_object(enum object_kind kind, void *handle, struct span span, cl_mem parent);

enum object_kind object_kind(const void *handle);

/* A null handle is no object. */
void look_up_objects(size_t count, void *const *handles, struct object_info *info);

struct image_info {
    cl_uint axes;
    size_t extent[3], size;
    bool is_array, is_image_buffer;
    cl_image_format format;
};

/* Zero if the driver does not answer. */
cl_mem_object_type memory_type(cl_mem handle);

/* False if it is no image, or the driver does not answer. */
bool get_image_info(cl_mem handle, struct image_info *image);

/* Shared virtual memory has no handle, so it is known by its addresses. */
void track_svm(const void *data, size_t size);
bool is_in_svm(const void *address);
