/* The hooks of contexts. What the library holds in one must go when the program lets go of it. */
#include "../4_measure/profile.h"
#include "../5_apply/substitutes.h"

typedef void context_callback(const char *, const void *, size_t, void *);

static cl_context created(cl_context context)
{
    if (context)
        note_new_context(context);
    return context;
}

cl_context hook_clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                                context_callback *notify, void *data, cl_int *error)
{
    return created(driver.clCreateContext(properties, count, devices, notify, data, error));
}

cl_context hook_clCreateContextFromType(const cl_context_properties *properties, cl_device_type type,
                                        context_callback *notify, void *data, cl_int *error)
{
    return created(driver.clCreateContextFromType(properties, type, notify, data, error));
}

cl_int hook_clRetainContext(cl_context context)
{
    note_context_retain(context);
    return driver.clRetainContext(context);
}

cl_int hook_clReleaseContext(cl_context context)
{
    collect_timings();
    note_context_release(context);
    return driver.clReleaseContext(context);
}
