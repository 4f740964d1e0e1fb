/* Follows memory objects and samplers: clSetKernelArg gives only bytes, which are a handle if one of these is
   alive under them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A kernel that copied protected memory into ordinary memory would fault. */
enum object_kind { NO_OBJECT, MEMORY_OBJECT, PROTECTED_OBJECT, SAMPLER_OBJECT };

/* As in tuner/model/spans.py. Any other storage is the serial number of the object that holds the bytes. */
enum { UNKNOWN_STORAGE, HOST_STORAGE };

struct span {
    uint64_t storage;
    uintptr_t start, end;
};

struct object_facts {
    /* Drivers use a handle again, but no two objects have one of these. Zero if there is no such object. */
    uint64_t serial;
    struct span span;
};

enum object_kind object_kind(const void *handle);

/* A null handle is no object. */
void look_up_objects(size_t count, void *const *handles, struct object_facts *facts);
