#include "objects.h"

#include <pthread.h>

#include "driver.h"
#include "map.h"
#include "session.h"
#include "support.h"

struct object {
    enum object_kind kind;
    long owners;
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

static void *created(enum object_kind kind, void *handle, cl_mem parent)
{
    if (handle && session.capture_folder) {
        if (parent)
            driver.clRetainMemObject(parent);
        struct object *object = copy_bytes(&(struct object){kind, 1, parent}, sizeof *object);
        pthread_mutex_lock(&lock);
        free(map_set(&objects, (uintptr_t)handle, object));
        pthread_mutex_unlock(&lock);
    }
    return handle;
}

/* Returns the parent that the caller must release, if that was the last owner of a sub-buffer. */
static cl_mem change_owners(void *handle, int change)
{
    cl_mem parent = NULL;
    if (session.capture_folder) {
        pthread_mutex_lock(&lock);
        struct object *object = map_get(&objects, (uintptr_t)handle);
        if (object && (object->owners += change) == 0) {
            parent = object->retained_parent;
            free(map_set(&objects, (uintptr_t)handle, NULL));
        }
        pthread_mutex_unlock(&lock);
    }
    return parent;
}

cl_int hook_clRetainMemObject(cl_mem memory)
{
    change_owners(memory, 1);
    return driver.clRetainMemObject(memory);
}

cl_int hook_clReleaseMemObject(cl_mem memory)
{
    cl_mem parent = change_owners(memory, -1);
    cl_int error = driver.clReleaseMemObject(memory);
    if (parent)
        driver.clReleaseMemObject(parent);
    return error;
}

cl_int hook_clRetainSampler(cl_sampler sampler)
{
    change_owners(sampler, 1);
    return driver.clRetainSampler(sampler);
}

cl_int hook_clReleaseSampler(cl_sampler sampler)
{
    change_owners(sampler, -1);
    return driver.clReleaseSampler(sampler);
}

cl_mem hook_clCreateSubBuffer(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type, const void *region,
                              cl_int *error)
{
    return created(MEMORY_OBJECT, driver.clCreateSubBuffer(parent, flags, type, region, error), parent);
}

#define CREATES_MEMORY(name, parameters, arguments) \
    cl_mem hook_##name parameters { return created(MEMORY_OBJECT, driver.name arguments, NULL); }
#define CREATES_SAMPLER(name, parameters, arguments) \
    cl_sampler hook_##name parameters { return created(SAMPLER_OBJECT, driver.name arguments, NULL); }

CREATES_MEMORY(clCreateBuffer,
               (cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error),
               (context, flags, size, host, error))
CREATES_MEMORY(clCreateBufferWithProperties,
               (cl_context context, const cl_mem_properties *properties, cl_mem_flags flags, size_t size,
                void *host, cl_int *error),
               (context, properties, flags, size, host, error))
CREATES_MEMORY(clCreateImage,
               (cl_context context, cl_mem_flags flags, const cl_image_format *pixel,
                const cl_image_desc *shape, void *host, cl_int *error),
               (context, flags, pixel, shape, host, error))
CREATES_MEMORY(clCreateImageWithProperties,
               (cl_context context, const cl_mem_properties *properties, cl_mem_flags flags,
                const cl_image_format *pixel, const cl_image_desc *shape, void *host, cl_int *error),
               (context, properties, flags, pixel, shape, host, error))
CREATES_MEMORY(clCreateImage2D,
               (cl_context context, cl_mem_flags flags, const cl_image_format *pixel, size_t width,
                size_t height, size_t row_pitch, void *host, cl_int *error),
               (context, flags, pixel, width, height, row_pitch, host, error))
CREATES_MEMORY(clCreateImage3D,
               (cl_context context, cl_mem_flags flags, const cl_image_format *pixel, size_t width,
                size_t height, size_t depth, size_t row_pitch, size_t slice_pitch, void *host, cl_int *error),
               (context, flags, pixel, width, height, depth, row_pitch, slice_pitch, host, error))
CREATES_MEMORY(clCreatePipe,
               (cl_context context, cl_mem_flags flags, cl_uint packet_size, cl_uint packets,
                const cl_pipe_properties *properties, cl_int *error),
               (context, flags, packet_size, packets, properties, error))
CREATES_MEMORY(clCreateFromGLBuffer,
               (cl_context context, cl_mem_flags flags, cl_GLuint buffer, cl_int *error),
               (context, flags, buffer, error))
CREATES_MEMORY(clCreateFromGLTexture,
               (cl_context context, cl_mem_flags flags, cl_GLenum target, cl_GLint level, cl_GLuint texture,
                cl_int *error),
               (context, flags, target, level, texture, error))
CREATES_MEMORY(clCreateFromEGLImageKHR,
               (cl_context context, CLeglDisplayKHR display, CLeglImageKHR image, cl_mem_flags flags,
                const cl_egl_image_properties_khr *properties, cl_int *error),
               (context, display, image, flags, properties, error))
CREATES_SAMPLER(clCreateSampler,
                (cl_context context, cl_bool normalized, cl_addressing_mode addressing, cl_filter_mode filter,
                 cl_int *error),
                (context, normalized, addressing, filter, error))
CREATES_SAMPLER(clCreateSamplerWithProperties,
                (cl_context context, const cl_sampler_properties *properties, cl_int *error),
                (context, properties, error))
