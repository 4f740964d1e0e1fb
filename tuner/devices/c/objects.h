/* The open device, and the objects that the host has made on it. */
#pragma once

#include "opencl.h"

enum kind { NOTHING, PROGRAM, KERNEL, MEMORY, SAMPLER };

extern struct opened {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
} opened;

int open_device(uint64_t place);
/* In a context that is someone else's. The queue keeps it alive. */
int open_in_context(cl_context context, cl_device_id device);
void close_device(void);

/* Set only inside a program, where they give what its paused launch has. */
extern struct paused_launch {
    cl_mem (*memory)(size_t number);
    cl_int (*set_argument)(cl_kernel kernel, cl_uint place);
} paused_launch;

/* NULL if the handle names nothing of that kind. */
void *object_at(uint64_t handle, enum kind);
/* Gives the status of an object that was just made, and keeps the object if that is a success. */
int keep(uint64_t handle, enum kind, void *object, cl_int status);
void release(uint64_t handle);

int run_batch(struct reader *, struct reply *);
int answer_for_device(struct reader *, struct reply *);
