/* Mali's work-group batch size modifier. It stays with a kernel, and the driver cannot be asked for it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "driver.h"

/* All zeros to begin with, which is an unlocked mutex in every C library of Linux. */
struct own_modifier {
    /* What the program last set. The kernel holds it at all times but during a launch that we change. */
    cl_int value;
    pthread_mutex_t lock;
};

/* The device's capabilities; 0 if it has none, or its library cannot set a modifier. */
cl_bitfield scheduling_controls(cl_device_id device);

/* For a clSetKernelExecInfo of the program's own that succeeded. */
void note_own_modifier(struct own_modifier *own, cl_kernel_exec_info property, size_t size, const void *value);

/* False if the driver refuses it. A launch is right without it. */
bool set_modifier(cl_kernel handle, cl_int value);
