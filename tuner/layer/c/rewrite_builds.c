#include "rewrite_builds.h"

#include <inttypes.h>

#include "access.h"
#include "binaries.h"
#include "session.h"
#include "support.h"

static cl_program built(cl_program program, cl_device_id device, const char *options)
{
    if (!program || driver.clBuildProgram(program, 1, &device, options, NULL, NULL) == CL_SUCCESS)
        return program;
    driver.clReleaseProgram(program);
    return NULL;
}

/* A file is a checksum and then the binary: drivers may crash on a damaged one. */
static cl_program load_binary(const char *path, uint64_t key, cl_context context, cl_device_id device)
{
    size_t size;
    uint64_t checksum;
    SCOPED char *file = is_trusted(path) ? read_file(path, &size) : NULL;
    if (!file || size <= sizeof checksum)
        return NULL;
    const unsigned char *binary = (unsigned char *)file + sizeof checksum;
    size -= sizeof checksum;
    memcpy(&checksum, file, sizeof checksum);
    if (checksum != hash_bytes(key, binary, size))
        return NULL;
    return driver.clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, NULL);
}

/* A cache that cannot be written costs only time. */
static void save_binary(const char *path, uint64_t key, cl_program program, cl_device_id device)
{
    struct binaries binaries = fetch_binaries(program);
    for (size_t i = 0; i < binaries.count; i++) {
        size_t size = binaries.sizes[i];
        if (binaries.devices[i] != device || !size)
            continue;
        uint64_t checksum = hash_bytes(key, binaries.data[i], size);
        SCOPED char *file = allocate_zeroed(sizeof checksum + size);
        memcpy(file, &checksum, sizeof checksum);
        memcpy(file + sizeof checksum, binaries.data[i], size);
        write_file(path, file, sizeof checksum + size);
    }
    free_binaries(&binaries);
}

cl_program build_rewrite(cl_context context, const struct device *device, const struct rewrite *rewrite)
{
    uint64_t key = hash_text(hash_text(hash_text(rewrite->digest, device->name), device->version),
                             device->driver_version);
    bool has_cache = session.binary_folder && is_trusted_folder(session.binary_folder);
    SCOPED char *path = has_cache ? format("%s/%016" PRIx64, session.binary_folder, key) : NULL;
    cl_program program = path ? load_binary(path, key, context, device->handle) : NULL;
    if ((program = built(program, device->handle, rewrite->options)))
        return program;
    program = driver.clCreateProgramWithSource(context, rewrite->piece_count, rewrite->pieces, NULL, NULL);
    if ((program = built(program, device->handle, rewrite->options)) && path)
        save_binary(path, key, program, device->handle);
    return program;
}
