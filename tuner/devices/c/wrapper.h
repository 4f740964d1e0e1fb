/* Older Pixels and cars hide OpenCL behind a library that must be enabled, and then hands out each function by name. */
#pragma once

#define ENABLER "enableOpenCL"
#define POINTER_LOADER "loadOpenCLPointer"

typedef void *pointer_loader(const char *name);

/* NULL for any other library. `find` is dlsym. */
static inline pointer_loader *enable_wrapper(void *library, void *(*find)(void *, const char *))
{
    void (*enable)(void) = find(library, ENABLER);
    if (enable)
        enable();
    return find(library, POINTER_LOADER);
}
