/* Just enough of an OpenCL 1.1 driver for dlopened.c, on any processor. Its one kernel writes the local size.
   With -DLOADER it takes a layer, as a loader does. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static int buffer[42], device, other;

/* The symbols that only this vendor has. */
int clNewRecordingMOCK, eglGetDisplay;

/* In no header, and with more arguments than any processor has registers for. */
cl_long clWeighMOCK(int a, cl_long b, int c, int d, int e, int f, int g, int h, int i, const int *j)
{
    return b * (a + 2 * c + 3 * d + 4 * e + 5 * f + 6 * g + 7 * h + 8 * i + 9 * *j);
}

#define HANDLE(object) ((void *)&object)
#define ANSWER(key, type, ...) \
    if (property == key) \
    return value && !memcpy(value, &(type){__VA_ARGS__}, sizeof(type))
typedef char text[16];

#ifdef LOADER
static const cl_icd_dispatch *layer;
#define THROUGH_LAYER(name) (layer && layer->name ? layer->name : own_##name)
#else
#define THROUGH_LAYER(name) own_##name
#endif

#define CALL(type, name, parameters, arguments) \
    static type own_##name parameters; \
    type name parameters { return THROUGH_LAYER(name) arguments; } \
    static type own_##name parameters
#define INFO(name, type) \
    CALL(cl_int, name, (type object, cl_uint property, size_t size, void *value, size_t *needed), \
         (object, property, size, value, needed))

INFO(clGetDeviceInfo, cl_device_id)
{
    ANSWER(CL_DEVICE_NAME, text, "Mock GPU");
    ANSWER(CL_DEVICE_VENDOR, text, "Mock");
    ANSWER(CL_DEVICE_VERSION, text, "OpenCL 1.1");
    ANSWER(CL_DRIVER_VERSION, text, "1");
    ANSWER(CL_DEVICE_MAX_COMPUTE_UNITS, cl_uint, 4);
    return CL_INVALID_VALUE;
}

INFO(clGetCommandQueueInfo, cl_command_queue)
{
    ANSWER(CL_QUEUE_DEVICE, void *, &device);
    return CL_INVALID_VALUE;
}

INFO(clGetMemObjectInfo, cl_mem)
{
    ANSWER(CL_MEM_TYPE, cl_mem_object_type, CL_MEM_OBJECT_BUFFER);
    ANSWER(CL_MEM_SIZE, size_t, sizeof buffer);
    ANSWER(CL_MEM_FLAGS, cl_mem_flags, CL_MEM_READ_WRITE);
    return CL_INVALID_VALUE;
}

INFO(clGetProgramInfo, cl_program) { return CL_INVALID_VALUE; }
INFO(clGetKernelInfo, cl_kernel) { return CL_INVALID_VALUE; }
INFO(clGetEventInfo, cl_event) { return CL_INVALID_VALUE; }
INFO(clGetEventProfilingInfo, cl_event) { return CL_INVALID_VALUE; }

CALL(cl_command_queue, clCreateCommandQueue,
     (cl_context c, cl_device_id d, cl_command_queue_properties p, cl_int *e), (c, d, p, e)) { return HANDLE(other); }
CALL(cl_program, clCreateProgramWithSource,
     (cl_context c, cl_uint n, const char **s, const size_t *l, cl_int *e), (c, n, s, l, e)) { return HANDLE(other); }
CALL(cl_int, clBuildProgram,
     (cl_program p, cl_uint n, const cl_device_id *d, const char *o, void (*f)(cl_program, void *), void *u),
     (p, n, d, o, f, u)) { return CL_SUCCESS; }
CALL(cl_kernel, clCreateKernel, (cl_program p, const char *n, cl_int *e), (p, n, e)) { return HANDLE(other); }
CALL(cl_mem, clCreateBuffer, (cl_context c, cl_mem_flags f, size_t s, void *h, cl_int *e), (c, f, s, h, e))
{ return HANDLE(buffer); }
CALL(cl_int, clSetKernelArg, (cl_kernel k, cl_uint i, size_t s, const void *v), (k, i, s, v)) { return CL_SUCCESS; }
CALL(cl_int, clFlush, (cl_command_queue q), (q)) { return CL_SUCCESS; }
CALL(cl_int, clWaitForEvents, (cl_uint n, const cl_event *e), (n, e)) { return CL_SUCCESS; }
CALL(cl_int, clReleaseEvent, (cl_event e), (e)) { return CL_SUCCESS; }

CALL(cl_int, clEnqueueNDRangeKernel,
     (cl_command_queue q, cl_kernel k, cl_uint axes, const size_t *offset, const size_t *global, const size_t *local,
      cl_uint n, const cl_event *wait, cl_event *event), (q, k, axes, offset, global, local, n, wait, event))
{
    buffer[0] = local ? *local : 1;
    if (event)
        *event = HANDLE(other);
    return CL_SUCCESS;
}

CALL(cl_int, clEnqueueReadBuffer,
     (cl_command_queue q, cl_mem m, cl_bool blocks, size_t offset, size_t size, void *to, cl_uint n,
      const cl_event *wait, cl_event *event), (q, m, blocks, offset, size, to, n, wait, event))
{
    memcpy(to, buffer, size);
    if (event)
        *event = HANDLE(other);
    return CL_SUCCESS;
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *found, cl_uint *count)
{
    *found = HANDLE(device);
    return CL_SUCCESS;
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                           void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *error)
{
    return HANDLE(other);
}

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *found, cl_uint *count)
{
#ifdef LOADER
#define OWN(name) .name = own_##name
    static const cl_icd_dispatch calls = {
        OWN(clGetDeviceInfo), OWN(clGetCommandQueueInfo), OWN(clGetMemObjectInfo), OWN(clGetProgramInfo),
        OWN(clGetKernelInfo), OWN(clGetEventInfo), OWN(clGetEventProfilingInfo), OWN(clCreateCommandQueue),
        OWN(clCreateProgramWithSource), OWN(clBuildProgram), OWN(clCreateKernel), OWN(clCreateBuffer),
        OWN(clSetKernelArg), OWN(clFlush), OWN(clWaitForEvents), OWN(clReleaseEvent),
        OWN(clEnqueueNDRangeKernel), OWN(clEnqueueReadBuffer),
    };
    cl_uint length;
    cl_int (*start)(cl_uint, const cl_icd_dispatch *, cl_uint *, const cl_icd_dispatch **) =
        dlsym(dlopen(getenv("OPENCL_LAYERS"), RTLD_NOW), "clInitLayer");
    start(sizeof calls / sizeof(void *), &calls, &length, &layer);
#endif
    *found = HANDLE(other);
    return CL_SUCCESS;
}
