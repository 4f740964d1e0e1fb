/* The hooks that create memory and samplers. Each says where the new object's bytes lie. */
#include "../1_base/session.h"
#include "../3_tracking/objects.h"
#include "../4_measure/undefined_bytes.h"

static const struct span UNKNOWN_SPAN = {UNKNOWN_STORAGE, 0, 0};

static struct span span_of(cl_mem memory)
{
    struct object_info info;
    look_up_objects(1, (void *[]){memory}, &info);
    return info.span;
}

/* Properties can name memory of another API, and so can a vendor's flag: with CL_MEM_EXT_HOST_PTR_QCOM, `host` points
   to a descriptor. */
static struct span new_span(const cl_mem_properties *properties, cl_mem_flags flags, void *host, uintptr_t size)
{
    const cl_mem_flags standard = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR |
                                  CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR | CL_MEM_HOST_WRITE_ONLY |
                                  CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS | CL_MEM_KERNEL_READ_AND_WRITE;
    if ((properties && *properties) || flags & ~standard)
        return UNKNOWN_SPAN;
    if (flags & CL_MEM_USE_HOST_PTR)
        return (struct span){HOST_STORAGE, (uintptr_t)host, size ? (uintptr_t)host + size : UINTPTR_MAX};
    return (struct span){new_serial(), 0, UINTPTR_MAX};
}

/* An image's rows may lie any distance apart, so its span has no end. */
static struct span image_span(const cl_mem_properties *properties, cl_mem_flags flags, const cl_image_desc *image_desc,
                              void *host)
{
    return image_desc && image_desc->buffer ? span_of(image_desc->buffer) : new_span(properties, flags, host, 0);
}

static void *created(enum object_kind kind, void *handle, struct span span, cl_mem parent)
{
    if (!handle)
        return NULL;
    if (span.storage > HOST_STORAGE)
        clear_new_memory(handle);
    track_object(kind, handle, span, parent);
    return handle;
}

void *hook_clSVMAlloc(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment)
{
    void *data = driver.clSVMAlloc(context, flags, size, alignment);
    if (data && session.digest_path) {
        track_svm(data, size);
        clear_new_svm(context, data, size);
    }
    return data;
}

cl_mem hook_clCreateSubBuffer(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type, const void *region,
                              cl_int *error)
{
    cl_mem handle = driver.clCreateSubBuffer(parent, flags, type, region, error);
    struct span span = type == CL_BUFFER_CREATE_TYPE_REGION && handle ? span_of(parent) : UNKNOWN_SPAN;
    if (span.storage != UNKNOWN_STORAGE) {
        span.start += ((const cl_buffer_region *)region)->origin;
        span.end = span.start + ((const cl_buffer_region *)region)->size;
    }
    return created(MEMORY_OBJECT, handle, span, session.describes_launches ? parent : NULL);
}

cl_mem hook_clImportMemoryARM(cl_context context, cl_mem_flags flags, const cl_import_properties_arm *properties,
                              void *memory, size_t size, cl_int *error)
{
    cl_mem handle = driver.clImportMemoryARM(context, flags, properties, memory, size, error);
    enum object_kind kind = MEMORY_OBJECT;
    struct span span = new_span(NULL, CL_MEM_USE_HOST_PTR, memory, size);
    for (const cl_import_properties_arm *pair = properties; handle && pair && *pair; pair += 2) {
        /* Any two descriptors may stand for the same pages. */
        if (pair[0] == CL_IMPORT_TYPE_ARM && pair[1] != CL_IMPORT_TYPE_HOST_ARM)
            span = UNKNOWN_SPAN;
        if (pair[0] == CL_IMPORT_TYPE_PROTECTED_ARM && pair[1])
            kind = PROTECTED_OBJECT;
    }
    return created(kind, handle, span, NULL);
}

#define CREATES_MEMORY(name, span, parameters, arguments) \
    cl_mem hook_##name parameters { return created(MEMORY_OBJECT, driver.name arguments, span, NULL); }
#define CREATES_SAMPLER(name, parameters, arguments) \
    cl_sampler hook_##name parameters { return created(SAMPLER_OBJECT, driver.name arguments, UNKNOWN_SPAN, NULL); }

CREATES_MEMORY(clCreateBuffer, new_span(NULL, flags, host, size),
               (cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error),
               (context, flags, size, host, error))
CREATES_MEMORY(clCreateBufferWithProperties, new_span(properties, flags, host, size),
               (cl_context context, const cl_mem_properties *properties, cl_mem_flags flags, size_t size,
                void *host, cl_int *error),
               (context, properties, flags, size, host, error))
CREATES_MEMORY(clCreateImage, image_span(NULL, flags, image_desc, host),
               (cl_context context, cl_mem_flags flags, const cl_image_format *image_format,
                const cl_image_desc *image_desc, void *host, cl_int *error),
               (context, flags, image_format, image_desc, host, error))
CREATES_MEMORY(clCreateImageWithProperties, image_span(properties, flags, image_desc, host),
               (cl_context context, const cl_mem_properties *properties, cl_mem_flags flags,
                const cl_image_format *image_format, const cl_image_desc *image_desc, void *host, cl_int *error),
               (context, properties, flags, image_format, image_desc, host, error))
CREATES_MEMORY(clCreateImage2D, image_span(NULL, flags, NULL, host),
               (cl_context context, cl_mem_flags flags, const cl_image_format *image_format, size_t width,
                size_t height, size_t row_pitch, void *host, cl_int *error),
               (context, flags, image_format, width, height, row_pitch, host, error))
CREATES_MEMORY(clCreateImage3D, image_span(NULL, flags, NULL, host),
               (cl_context context, cl_mem_flags flags, const cl_image_format *image_format, size_t width,
                size_t height, size_t depth, size_t row_pitch, size_t slice_pitch, void *host, cl_int *error),
               (context, flags, image_format, width, height, depth, row_pitch, slice_pitch, host, error))
CREATES_MEMORY(clCreatePipe, UNKNOWN_SPAN,
               (cl_context context, cl_mem_flags flags, cl_uint packet_size, cl_uint packets,
                const cl_pipe_properties *properties, cl_int *error),
               (context, flags, packet_size, packets, properties, error))
CREATES_MEMORY(clCreateFromGLBuffer, UNKNOWN_SPAN,
               (cl_context context, cl_mem_flags flags, cl_GLuint buffer, cl_int *error),
               (context, flags, buffer, error))
CREATES_MEMORY(clCreateFromGLTexture, UNKNOWN_SPAN,
               (cl_context context, cl_mem_flags flags, cl_GLenum target, cl_GLint level, cl_GLuint texture,
                cl_int *error),
               (context, flags, target, level, texture, error))
CREATES_MEMORY(clCreateFromEGLImageKHR, UNKNOWN_SPAN,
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
