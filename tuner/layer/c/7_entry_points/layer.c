/* The entry points of the library as a layer, which a loader finds through OPENCL_LAYERS. */
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "../1_base/driver.h"
#include "../1_base/report.h"
#include "../1_base/session.h"

/* Spelled out because many distributions' headers lack all or part of cl_layer.h. */
enum { LAYER_API_VERSION = 0x4240, LAYER_NAME = 0x4241 };

/* An empty slot tells the loader to go straight to its own function. */
static cl_icd_dispatch hooks;

EXPORT cl_int clGetLayerInfo(cl_uint property, size_t capacity, void *value, size_t *needed)
{
    static const cl_uint version = 100;
    static const char name[] = "lws-tuner";
    size_t size = property == LAYER_NAME ? sizeof name : sizeof version;
    if ((property != LAYER_API_VERSION && property != LAYER_NAME) || (value && capacity < size))
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, property == LAYER_NAME ? (const void *)name : &version, size);
    if (needed)
        *needed = size;
    return CL_SUCCESS;
}

/* We keep the loader's functions, so it must stay even if the program closes it and opens it again. */
static void keep_loaded(const void *function)
{
    Dl_info library;
    if (dladdr(function, &library))
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

/* ocl-icd cuts the list at each colon where it stands, and a child would then inherit only its first layer. */
static void restore_list_of_layers(void)
{
    const char *whole = getenv("LWSTUNE_LAYERS"), *left = getenv("OPENCL_LAYERS");
    if (whole && left && strncmp(whole, left, strlen(left)) == 0 && whole[strlen(left)] == ':')
        setenv("OPENCL_LAYERS", whole, true);
}

static void connect_to(const cl_icd_dispatch *target, size_t target_bytes)
{
    keep_loaded(target->clGetPlatformIDs);
    restore_list_of_layers();
#define X(name) driver.name = offsetof(cl_icd_dispatch, name) < target_bytes ? target->name : NULL;
    HOOKED_CALLS(X) OTHER_CALLS(X)
#undef X
#define X(name) hooks.name = driver.name ? hook_##name : NULL;
    HOOKED_CALLS(X)
#undef X
    start_session();
    report_at_end();
}

EXPORT cl_int clInitLayer(cl_uint target_length, const cl_icd_dispatch *target, cl_uint *length,
                          const cl_icd_dispatch **dispatch)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!target || !length || !dispatch)
        return CL_INVALID_VALUE;
    /* A process may hold two loaders, as one that uses both PyOpenCL and OpenCV does. Every call that we
       make finds its driver through a handle, so the first loader serves for both. */
    pthread_mutex_lock(&lock);
    if (!session.counters)
        connect_to(target, target_length * sizeof(void *));
    pthread_mutex_unlock(&lock);
    cl_uint own_length = sizeof hooks / sizeof(void *);
    *length = own_length < target_length ? own_length : target_length;
    *dispatch = &hooks;
    return CL_SUCCESS;
}

/* Newer loaders silently reject a layer that lacks these two. */
EXPORT cl_int clInitLayerWithProperties(cl_uint target_length, const cl_icd_dispatch *target, cl_uint *length,
                                        const cl_icd_dispatch **dispatch, const cl_ulong *properties)
{
    (void)properties;
    return clInitLayer(target_length, target, length, dispatch);
}

EXPORT cl_int clDeinitLayer(void) { return CL_SUCCESS; }
