#include "objects.h"

#include <pthread.h>
#include <search.h>

#include "../1_base/map.h"
#include "../1_base/support.h"

struct object {
    enum object_kind kind;
    long references;
    struct object_info info;
    /* A sub-buffer keeps its parent alive, but Intel's runtime answers no query on it once it is released. */
    cl_mem retained_parent;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map objects;

enum object_kind object_kind(const void *handle)
{
    pthread_mutex_lock(&lock);
    struct object *object = map_get(&objects, (uintptr_t)handle);
    enum object_kind kind = object ? object->kind : NO_OBJECT;
    pthread_mutex_unlock(&lock);
    return kind;
}

void look_up_objects(size_t count, void *const *handles, struct object_info *info)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++) {
        struct object *object = handles[i] ? map_get(&objects, (uintptr_t)handles[i]) : NULL;
        info[i] = object ? object->info : (struct object_info){0};
    }
    pthread_mutex_unlock(&lock);
}

uint64_t new_serial(void)
{
    static _Atomic uint64_t last = HOST_STORAGE;
    return ++last;
}

void track_object(enum object_kind kind, void *handle, struct span span, cl_mem parent)
{
    if (parent)
        driver.clRetainMemObject(parent);
    struct object *object = copy_bytes(&(struct object){kind, 1, {new_serial(), span}, parent}, sizeof *object);
    pthread_mutex_lock(&lock);
    free(map_set(&objects, (uintptr_t)handle, object));
    pthread_mutex_unlock(&lock);
}

/* Returns the parent that the caller must release, if that was the last owner of a sub-buffer. */
static cl_mem add_references(void *handle, int change)
{
    cl_mem parent = NULL;
    pthread_mutex_lock(&lock);
    struct object *object = map_get(&objects, (uintptr_t)handle);
    if (object && (object->references += change) == 0) {
        parent = object->retained_parent;
        free(map_set(&objects, (uintptr_t)handle, NULL));
    }
    pthread_mutex_unlock(&lock);
    return parent;
}

cl_int hook_clRetainMemObject(cl_mem memory)
{
    add_references(memory, 1);
    return driver.clRetainMemObject(memory);
}

cl_int hook_clReleaseMemObject(cl_mem memory)
{
    cl_mem parent = add_references(memory, -1);
    cl_int error = driver.clReleaseMemObject(memory);
    if (parent)
        driver.clReleaseMemObject(parent);
    return error;
}

cl_int hook_clRetainSampler(cl_sampler sampler)
{
    add_references(sampler, 1);
    return driver.clRetainSampler(sampler);
}

cl_int hook_clReleaseSampler(cl_sampler sampler)
{
    add_references(sampler, -1);
    return driver.clReleaseSampler(sampler);
}

cl_mem_object_type memory_type(cl_mem handle)
{
    cl_mem_object_type type;
    return QUERY(clGetMemObjectInfo, handle, CL_MEM_TYPE, type) ? type : 0;
}

bool get_image_info(cl_mem handle, struct image_info *image)
{
    static const struct {
        cl_mem_object_type type;
        cl_image_info sides[3];
    } shapes[] = {
        {CL_MEM_OBJECT_IMAGE1D, {CL_IMAGE_WIDTH}},
        {CL_MEM_OBJECT_IMAGE1D_BUFFER, {CL_IMAGE_WIDTH}},
        {CL_MEM_OBJECT_IMAGE1D_ARRAY, {CL_IMAGE_WIDTH, CL_IMAGE_ARRAY_SIZE}},
        {CL_MEM_OBJECT_IMAGE2D, {CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT}},
        {CL_MEM_OBJECT_IMAGE2D_ARRAY, {CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT, CL_IMAGE_ARRAY_SIZE}},
        {CL_MEM_OBJECT_IMAGE3D, {CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT, CL_IMAGE_DEPTH}},
    };
    *image = (struct image_info){.extent = {1, 1, 1}};
    cl_mem_object_type type = memory_type(handle);
    const cl_image_info *sides = NULL;
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        if (shapes[i].type == type)
            sides = shapes[i].sides;
    if (!sides || !QUERY(clGetImageInfo, handle, CL_IMAGE_FORMAT, image->format) ||
        !QUERY(clGetImageInfo, handle, CL_IMAGE_ELEMENT_SIZE, image->size))
        return false;
    for (cl_uint axis = 0; axis < 3 && sides[axis]; axis++) {
        if (!QUERY(clGetImageInfo, handle, sides[axis], image->extent[axis]))
            return false;
        image->size *= image->extent[axis];
        image->is_array = sides[axis] == CL_IMAGE_ARRAY_SIZE;
        image->axes++;
    }
    image->is_image_buffer = type == CL_MEM_OBJECT_IMAGE1D_BUFFER;
    return true;
}

struct range {
    uintptr_t start, end;
};

static void *svm_allocations;

/* Ranges that overlap are equal. */
static int compare_ranges(const void *left, const void *right)
{
    const struct range *one = left, *other = right;
    return (one->start >= other->end) - (one->end <= other->start);
}

static struct range range_of(const void *data, size_t size)
{
    return (struct range){(uintptr_t)data, (uintptr_t)data + size};
}

static void forget_svm(struct range range)
{
    pthread_mutex_lock(&lock);
    for (struct range **node; (node = tfind(&range, &svm_allocations, compare_ranges));) {
        struct range *found = *node;
        tdelete(found, &svm_allocations, compare_ranges);
        free(found);
    }
    pthread_mutex_unlock(&lock);
}

bool is_in_svm(const void *address)
{
    struct range range = range_of(address, 1);
    pthread_mutex_lock(&lock);
    bool is_found = tfind(&range, &svm_allocations, compare_ranges);
    pthread_mutex_unlock(&lock);
    return is_found;
}

void track_svm(const void *data, size_t size)
{
    struct range range = range_of(data, size);
    /* What clEnqueueSVMFree freed is still there. */
    forget_svm(range);
    pthread_mutex_lock(&lock);
    checked(tsearch(copy_bytes(&range, sizeof range), &svm_allocations, compare_ranges));
    pthread_mutex_unlock(&lock);
}

void hook_clSVMFree(cl_context context, void *data)
{
    forget_svm(range_of(data, 1));
    driver.clSVMFree(context, data);
}
