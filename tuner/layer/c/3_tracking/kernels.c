#include "kernels.h"

#include <pthread.h>

#include "../../../table/decide.h"
#include "../1_base/hash.h"
#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "objects.h"
#include "skips.h"

_Atomic bool arguments_may_be_stale;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map kernels;
static _Atomic unsigned long kernels_destroyed;

/* A launch follows a run of clSetKernelArg calls on the same kernel, so each thread remembers its last. */
struct kernel *find_kernel(cl_kernel handle)
{
    static _Thread_local struct {
        cl_kernel handle;
        struct kernel *kernel;
        unsigned long kernels_destroyed;
    } last;
    if (!last.kernel || last.handle != handle || last.kernels_destroyed != kernels_destroyed) {
        last.handle = handle;
        last.kernels_destroyed = kernels_destroyed;
        pthread_mutex_lock(&lock);
        last.kernel = map_get(&kernels, (uintptr_t)handle);
        pthread_mutex_unlock(&lock);
    }
    return last.kernel;
}

const char *why_arguments_are_unknown(const struct kernel *kernel)
{
    for (cl_uint i = 0; i < kernel->argument_count; i++) {
        if (kernel->arguments[i].kind == ARG_SVM)
            return SKIP_SVM;
        if (kernel->arguments[i].kind == ARG_UNSEEN)
            return SKIP_EXTENSION_ARGUMENT;
    }
    return kernel->follows_pointers ? SKIP_POINTERS : NULL;
}

static void grow_arguments(struct kernel *kernel, cl_uint count)
{
    if (count > kernel->argument_capacity) {
        kernel->argument_capacity = count + 16;
        kernel->arguments =
            checked(realloc(kernel->arguments, kernel->argument_capacity * sizeof(struct argument)));
    }
    while (kernel->argument_count < count)
        kernel->arguments[kernel->argument_count++] = (struct argument){.kind = ARG_UNSEEN};
}

static void free_value(struct argument *argument)
{
    if (argument->kind == ARG_SCALAR && argument->value)
        free(argument->value);
}

static void set_argument(struct kernel *kernel, cl_uint index, struct argument argument)
{
    if (!kernel)
        return;
    grow_arguments(kernel, index + 1);
    if (argument.kind == ARG_SCALAR && argument.value)
        argument.value = copy_bytes(argument.value, argument.size);
    free_value(&kernel->arguments[index]);
    kernel->arguments[index] = argument;
}

static void destroy(struct kernel *kernel)
{
    if (!kernel)
        return;
    kernels_destroyed++;
    for (cl_uint i = 0; i < kernel->argument_count; i++)
        free_value(&kernel->arguments[i]);
    detach_program(kernel->program);
    free(kernel->arguments);
    free(kernel->name);
    free(kernel);
}

/* OpenCV creates a kernel for every launch, so outside a capture this asks the driver nothing. */
struct kernel *track_kernel(cl_kernel handle, cl_program program, const char *name)
{
    if (!handle)
        return NULL;
    struct kernel *kernel = allocate_zeroed(sizeof *kernel);
    kernel->name = checked(strdup(name));
    kernel->name_hash = hash_text(0, name);
    kernel->program = attach_program(program);
    kernel->references = 1;
    cl_uint count;
    if (session.describes_launches && QUERY(clGetKernelInfo, handle, CL_KERNEL_NUM_ARGS, count))
        grow_arguments(kernel, count);
    pthread_mutex_lock(&lock);
    struct kernel *previous = map_set(&kernels, (uintptr_t)handle, kernel);
    pthread_mutex_unlock(&lock);
    destroy(previous);
    return kernel;
}

struct kernel *track_clone(cl_kernel handle, cl_kernel original_handle)
{
    struct kernel *original = find_kernel(original_handle);
    struct kernel *clone = original ? track_kernel(handle, original->program->handle, original->name) : NULL;
    if (clone) {
        clone->follows_pointers = original->follows_pointers;
        clone->modifier.value = original->modifier.value;
        for (cl_uint i = 0; i < original->argument_count; i++)
            set_argument(clone, i, original->arguments[i]);
    }
    return clone;
}

cl_int hook_clRetainKernel(cl_kernel handle)
{
    pthread_mutex_lock(&lock);
    struct kernel *kernel = map_get(&kernels, (uintptr_t)handle);
    if (kernel)
        kernel->references++;
    pthread_mutex_unlock(&lock);
    return driver.clRetainKernel(handle);
}

cl_int hook_clReleaseKernel(cl_kernel handle)
{
    pthread_mutex_lock(&lock);
    struct kernel *kernel = map_get(&kernels, (uintptr_t)handle);
    struct kernel *unused =
        kernel && --kernel->references == 0 ? map_set(&kernels, (uintptr_t)handle, NULL) : NULL;
    pthread_mutex_unlock(&lock);
    destroy(unused);
    return driver.clReleaseKernel(handle);
}

/* Drivers need not answer this unless the program was built with -cl-kernel-arg-info. */
static bool is_declared_as_memory(cl_kernel handle, cl_uint index)
{
    cl_kernel_arg_address_qualifier space;
    return driver.clGetKernelArgInfo &&
           driver.clGetKernelArgInfo(handle, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space, &space,
                                     NULL) == CL_SUCCESS &&
           (space == CL_KERNEL_ARG_ADDRESS_GLOBAL || space == CL_KERNEL_ARG_ADDRESS_CONSTANT);
}

/* For an argument that has just been set to no value, as it is again afterwards. Local memory takes none. */
static bool takes_buffer(cl_kernel handle, cl_uint index)
{
    cl_mem null = NULL;
    bool accepted = driver.clSetKernelArg(handle, index, sizeof null, &null) == CL_SUCCESS;
    driver.clSetKernelArg(handle, index, sizeof null, NULL);
    return accepted;
}

static struct argument classify(cl_kernel handle, cl_uint index, size_t size, const void *value)
{
    if (!value)
        return (struct argument){
            .kind = ARG_LOCAL,
            .size = size,
            .is_null_buffer = session.describes_launches && size == sizeof(cl_mem) && takes_buffer(handle, index),
        };
    if (!session.describes_launches)
        return (struct argument){ARG_SCALAR, .size = size, .value = size > KEPT_BYTES ? (void *)value : NULL};
    void *object = NULL;
    if (size == sizeof object)
        memcpy(&object, value, size);
    enum object_kind kind = object_kind(object);
    if (kind != NO_OBJECT)
        return (struct argument){kind == SAMPLER_OBJECT ? ARG_SAMPLER : ARG_MEMORY, .size = size, .value = object};
    if (object && is_declared_as_memory(handle, index))
        return (struct argument){ARG_FOREIGN_MEMORY, .size = size, .value = object};
    return (struct argument){ARG_SCALAR, .size = size, .value = (void *)value};
}

cl_int hook_clSetKernelArg(cl_kernel handle, cl_uint index, size_t size, const void *value)
{
    cl_int error = driver.clSetKernelArg(handle, index, size, value);
    if (error != CL_SUCCESS) {
        /* Some drivers keep the earlier value, and others then refuse the launch. */
        struct kernel *kernel = find_kernel(handle);
        if (kernel && index < kernel->argument_count)
            kernel->arguments[index].was_refused = true;
        return error;
    }
    struct argument argument = classify(handle, index, size, value);
    /* Copies of a fixed size need no call. */
    if (value && size == 8)
        memcpy(argument.bytes, value, 8);
    else if (value && size == 4)
        memcpy(argument.bytes, value, 4);
    else if (value && size < sizeof argument.bytes)
        memcpy(argument.bytes, value, size);
    set_argument(find_kernel(handle), index, argument);
    return error;
}

cl_int hook_clSetKernelArgSVMPointer(cl_kernel handle, cl_uint index, const void *pointer)
{
    cl_int error = driver.clSetKernelArgSVMPointer(handle, index, pointer);
    if (error == CL_SUCCESS)
        set_argument(find_kernel(handle), index, (struct argument){.kind = ARG_SVM});
    return error;
}

/* Each kind of pointer has brought properties of its own: SVM, Arm's SVM, Intel's unified shared memory and
   device addresses. So a property counts unless it is known not to. Older headers lack these names. */
static bool may_grant_memory(cl_kernel_exec_info property, size_t size, const void *value)
{
    switch (property) {
    /* cl_arm_scheduling_controls: the batch size, its modifier, and the limits on warps and queued batches. */
    case 0x41E5:
    case LWSTUNE_BATCH_MODIFIER:
    case 0x41E8:
    case 0x41F1:
        return false;
    /* Switches: all system memory, in OpenCL and for Arm, and Intel's host, device and shared memory. */
    case CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM:
    case 0x40B9:
    case 0x4200 ... 0x4202:
        return !value || size != sizeof(cl_bool) || *(const cl_bool *)value;
    default:
        return true;
    }
}

cl_int hook_clSetKernelExecInfo(cl_kernel handle, cl_kernel_exec_info property, size_t size,
                                const void *value)
{
    cl_int error = driver.clSetKernelExecInfo(handle, property, size, value);
    struct kernel *kernel = error == CL_SUCCESS ? find_kernel(handle) : NULL;
    if (kernel && may_grant_memory(property, size, value))
        kernel->follows_pointers = true;
    if (kernel && property == LWSTUNE_BATCH_MODIFIER && value && size == sizeof kernel->modifier.value)
        memcpy(&kernel->modifier.value, value, size);
    return error;
}

bool set_modifier(cl_kernel handle, cl_int value)
{
    return driver.clSetKernelExecInfo(handle, LWSTUNE_BATCH_MODIFIER, sizeof value, &value) == CL_SUCCESS;
}
