#include "undefined_bytes.h"

#include <pthread.h>

#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../3_tracking/objects.h"

/* A larger object may be only reserved, and filling it could exhaust the memory. */
enum { MAX_CLEARED_BYTES = 256 << 20, MAX_DEVICES = 64 };

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;

/* A queue is slow to make, so that of the latest context is kept. Call it with the queue_lock held. */
static cl_command_queue queue_in(cl_context context)
{
    static cl_context latest;
    static cl_command_queue queue;
    if (queue && context == latest)
        return queue;
    if (queue)
        driver.clReleaseCommandQueue(queue);
    cl_device_id devices[MAX_DEVICES];
    /* A loader would call past the end of an older driver's table. */
    bool can_fill = QUERY(clGetContextInfo, context, CL_CONTEXT_DEVICES, devices) &&
                    strncmp(known_device(devices[0])->version, "OpenCL 1.2", strlen("OpenCL 1.2")) >= 0;
    latest = context;
    return queue = can_fill ? driver.clCreateCommandQueue(context, devices[0], 0, NULL) : NULL;
}

/* `memory` or else `svm`. */
static void clear(cl_context context, cl_mem memory, void *svm, size_t size)
{
    static const cl_uint zeros[4];
    if (size > MAX_CLEARED_BYTES || !driver.clGetContextInfo || !driver.clEnqueueFillBuffer)
        return;
    pthread_mutex_lock(&queue_lock);
    uint64_t began_ns = now_ns();
    cl_command_queue queue = queue_in(context);
    size_t pattern_bytes = size % sizeof zeros ? 1 : sizeof zeros;
    struct image_info image;
    if (queue && svm)
        driver.clEnqueueSVMMemFill(queue, svm, zeros, pattern_bytes, size, 0, NULL, NULL);
    else if (queue && get_image_info(memory, &image))
        driver.clEnqueueFillImage(queue, memory, zeros, (size_t[3]){0}, image.extent, 0, NULL, NULL);
    else if (queue)
        driver.clEnqueueFillBuffer(queue, memory, zeros, pattern_bytes, 0, size, 0, NULL, NULL);
    if (queue)
        driver.clFinish(queue);
    session.counters->digest_ns += now_ns() - began_ns;
    pthread_mutex_unlock(&queue_lock);
}

void clear_new_memory(cl_mem memory)
{
    cl_mem_flags flags;
    cl_mem parent = NULL;
    cl_context context;
    size_t size;
    if (session.digest_path && QUERY(clGetMemObjectInfo, memory, CL_MEM_FLAGS, flags) &&
        !(flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) &&
        QUERY(clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT, parent) && !parent &&
        QUERY(clGetMemObjectInfo, memory, CL_MEM_CONTEXT, context) &&
        QUERY(clGetMemObjectInfo, memory, CL_MEM_SIZE, size))
        clear(context, memory, NULL, size);
}

void clear_new_svm(cl_context context, void *data, size_t size) { clear(context, NULL, data, size); }

static pthread_mutex_t padding_lock = PTHREAD_MUTEX_INITIALIZER;
/* The phases in `by_storage` are those of a storage's first byte, so that sub-buffers share them. */
static struct map by_argument, by_storage;

/* Each line has a kernel's name, an argument's index and its mask. */
static void load_arguments(void)
{
    size_t size;
    char *text = read_file(session.padding_path, &size);
    for (char *line; (line = strsep(&text, "\n")) && *line;) {
        uint64_t name_hash = hash_text(0, strsep(&line, " "));
        uint64_t index = strtoull(line, &line, 10);
        map_set(&by_argument, hash_number(name_hash, index), line + 1);
    }
}

/* Zero if the handle is not that of a memory object. */
static uint64_t storage_of(cl_mem buffer, size_t *start)
{
    struct object_info info;
    look_up_objects(1, (void *[]){buffer}, &info);
    *start = info.span.start;
    return info.span.storage > HOST_STORAGE ? info.span.storage : info.serial;
}

/* An element begins at `offset` in the buffer. */
static void set_padding(cl_mem buffer, const char *mask, size_t offset)
{
    size_t start, period = strlen(mask);
    uint64_t storage = storage_of(buffer, &start);
    if (!storage)
        return;
    struct padding padding = {mask, period, period - (start + offset) % period};
    pthread_mutex_lock(&padding_lock);
    free(map_set(&by_storage, storage, copy_bytes(&padding, sizeof padding)));
    pthread_mutex_unlock(&padding_lock);
}

void note_padding(const struct launch *launch)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!session.padding_path)
        return;
    pthread_once(&once, load_arguments);
    const struct kernel *kernel = launch->kernel;
    for (cl_uint i = 0; i < kernel->argument_count; i++) {
        const char *mask = map_get(&by_argument, hash_number(kernel->name_hash, i));
        cl_mem buffer;
        memcpy(&buffer, kernel->arguments[i].bytes, sizeof buffer);
        if (mask)
            set_padding(buffer, mask, 0);
    }
}

struct padding padding_of(cl_mem buffer)
{
    if (!session.padding_path)
        return (struct padding){0};
    size_t start;
    uint64_t storage = storage_of(buffer, &start);
    pthread_mutex_lock(&padding_lock);
    const struct padding *known = map_get(&by_storage, storage);
    struct padding padding = known ? *known : (struct padding){0};
    pthread_mutex_unlock(&padding_lock);
    padding.phase += start;
    return padding;
}

/* A program may read its results through a staging buffer. */
cl_int hook_clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                                size_t size, cl_uint count, const cl_event *wait_list, cl_event *event)
{
    struct padding padding = padding_of(from);
    if (padding.mask)
        set_padding(to, padding.mask, to_offset + padding.period - (padding.phase + from_offset) % padding.period);
    return driver.clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, size, count, wait_list, event);
}
