#include "opencl.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "wrapper.h"

enum { INTERFACE_VERSION = 2, MOST_PLATFORMS = 16, MOST_DEVICES = 64, MOST_AXES = 16 };

#if __LP64__
#define LIB "lib64"
#else
#define LIB "lib"
#endif

static const char *const usual_names[] = {
    "libOpenCL.so.1", "libOpenCL.so", "libmali.so.1", "libmali.so", "libMali.so", "libGLES_mali.so",
    "libOpenCL-pixel.so", "libOpenCL-car.so",
#ifdef __ANDROID__
    "/vendor/" LIB "/libOpenCL.so", "/system/vendor/" LIB "/libOpenCL.so",
    "/vendor/" LIB "/egl/libGLES_mali.so", "/system/vendor/" LIB "/egl/libGLES_mali.so",
    "/vendor/" LIB "/libPVROCL.so",
#endif
};

static const struct fact {
    const char *key;
    cl_device_info query;
} texts[] = {
    {"name", CL_DEVICE_NAME},
    {"vendor", CL_DEVICE_VENDOR},
    {"version", CL_DEVICE_VERSION},
    {"driver_version", CL_DRIVER_VERSION},
    {"extensions", CL_DEVICE_EXTENSIONS},
}, numbers[] = {
    {"type", CL_DEVICE_TYPE},
    {"max_compute_units", CL_DEVICE_MAX_COMPUTE_UNITS},
    {"max_work_group_size", CL_DEVICE_MAX_WORK_GROUP_SIZE},
    {"local_mem_size", CL_DEVICE_LOCAL_MEM_SIZE},
    {"global_mem_size", CL_DEVICE_GLOBAL_MEM_SIZE},
    {"max_mem_alloc_size", CL_DEVICE_MAX_MEM_ALLOC_SIZE},
    {"max_constant_buffer_size", CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE},
    {"profiling_timer_resolution", CL_DEVICE_PROFILING_TIMER_RESOLUTION},
    {"image_support", CL_DEVICE_IMAGE_SUPPORT},
    {"host_unified_memory", CL_DEVICE_HOST_UNIFIED_MEMORY},
    {"non_uniform_work_group_support", 0x1065},
    {"scheduling_controls_capabilities_arm", 0x41E4},
};

#define LENGTH(array) (sizeof array / sizeof *array)

struct opencl cl;
const char *named_library;

static struct {
    cl_device_id handle;
    cl_uint position;
} devices[MOST_DEVICES];
static size_t device_count;
static struct writer complaints;
/* An address in the library that a program would open, which a wrapper's functions are not. */
static void *in_library;

static void list_devices(void)
{
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_device_id handles[MOST_DEVICES];
    cl_uint platform_count, count;
    if (cl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < platform_count && i < MOST_PLATFORMS; i++) {
        if (cl.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_DEVICES, handles, &count) != CL_SUCCESS)
            continue;
        for (cl_uint position = 0; position < count && device_count < MOST_DEVICES; position++)
            devices[device_count++] = (__typeof__(*devices)){handles[position], position};
    }
}

static void complain(const char *subject, const char *complaint)
{
    append(&complaints, subject, strlen(subject));
    append(&complaints, complaint, strlen(complaint));
    append(&complaints, "\n", 1);
}

static void try_library(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return complain(dlerror(), "");
    pointer_loader *load = enable_wrapper(library, dlsym);
    in_library = dlsym(library, "clGetPlatformIDs") ?: (void *)load;
#define X(name) cl.name = dlsym(library, #name) ?: load ? load(#name) : NULL;
    CALLS(X) X(clSetKernelExecInfo)
#undef X
    if (!cl.clGetPlatformIDs || !cl.clSetMemObjectDestructorCallback)
        return complain(path, " is no library of OpenCL 1.1 or later");
    list_devices();
    if (!device_count)
        complain(path, " lists no device");
}

/* A board may have a loader with no driver beside its vendor's library, so a library counts only with devices. */
static void find_devices(void)
{
    static bool has_looked;
    if (has_looked)
        return;
    has_looked = true;
    if (named_library)
        try_library(named_library);
    for (size_t i = 0; i < LENGTH(usual_names) && !device_count && !named_library; i++)
        try_library(usual_names[i]);
}

cl_device_id device_at(uint64_t place)
{
    find_devices();
    return place < device_count ? devices[place].handle : NULL;
}

static void describe(cl_device_id device, cl_uint position, struct writer *out)
{
    static char text[1 << 16];
    cl_platform_id platform = NULL;
    cl.clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    write_map(out, 3 + LENGTH(texts) + LENGTH(numbers));
    write_text(out, "position");
    write_unsigned(out, position);
    write_text(out, "platform_name");
    cl_int status = cl.clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof text - 1, text, NULL);
    write_text(out, status ? "" : text);
    for (size_t i = 0; i < LENGTH(texts); i++) {
        write_text(out, texts[i].key);
        write_text(out, cl.clGetDeviceInfo(device, texts[i].query, sizeof text - 1, text, NULL) ? "" : text);
    }
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        /* Little-endian, so a narrower answer is the same number. */
        uint64_t number = 0;
        write_text(out, numbers[i].key);
        write_unsigned(out, cl.clGetDeviceInfo(device, numbers[i].query, sizeof number, &number, NULL) ? 0 : number);
    }
    size_t sides[MOST_AXES], bytes = 0;
    cl.clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sides, sides, &bytes);
    size_t axes = bytes <= sizeof sides ? bytes / sizeof *sides : 0;
    write_text(out, "max_work_item_sizes");
    write_array(out, axes);
    for (size_t axis = 0; axis < axes; axis++)
        write_unsigned(out, sides[axis]);
}

int describe_devices(struct reply *reply)
{
    Dl_info library;
    find_devices();
    add_number(reply, INTERFACE_VERSION);
    if (!device_count)
        append(&reply->data, complaints.data, complaints.size);
    else if (dladdr(in_library, &library))
        append(&reply->data, library.dli_fname, strlen(library.dli_fname));
    for (; reply->device_count < device_count; reply->device_count++)
        describe(devices[reply->device_count].handle, devices[reply->device_count].position, &reply->devices);
    return CL_SUCCESS;
}

int describe_device(cl_device_id device, struct reply *reply)
{
    add_number(reply, INTERFACE_VERSION);
    describe(device, 0, &reply->devices);
    reply->device_count = 1;
    return CL_SUCCESS;
}
