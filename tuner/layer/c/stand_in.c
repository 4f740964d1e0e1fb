/* The entry points of the library as libOpenCL.so, in front of the one that LWSTUNE_VENDOR names. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "session.h"

static void *vendor;

EXPORT const char lwstune_stand_in[] = "marks this library, so that it never forwards to itself";

static void open_vendor(void)
{
    /* The vendor's library has one of our two names as its soname. Claim both first, or a later dlopen of
       the other would lead past us. */
    dlopen("libOpenCL.so", RTLD_LAZY | RTLD_NOLOAD);
    dlopen("libOpenCL.so.1", RTLD_LAZY | RTLD_NOLOAD);

    const char *path = getenv("LWSTUNE_VENDOR");
    void *library = path && *path ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : NULL;
    if (!library || dlsym(library, "lwstune_stand_in")) {
        fprintf(stderr, "lwstune: set LWSTUNE_VENDOR to the full path of the real OpenCL library (%s)\n",
                library ? "it names the stand-in itself" : path && *path ? dlerror() : "it is not set");
        return;
    }
    vendor = library;
#define X(name) driver.name = dlsym(vendor, #name);
    HOOKED_CALLS(X) EXTENSION_CALLS(X) OTHER_CALLS(X)
#undef X
    start_session();
}

/* Our hook, else the vendor's function; NULL if the vendor has none. */
static void *resolve(const char *wanted)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_vendor);
    return vendor ? hook_or(wanted, dlsym(vendor, wanted)) : NULL;
}

/* `keyword` is `return`, or nothing for a void function. */
#define FORWARD(type, name, parameters, keyword, arguments, if_missing) \
    EXPORT type name parameters                                         \
    {                                                                   \
        static __typeof__(name) *_Atomic resolved;                      \
        __typeof__(name) *callee = resolved;                            \
        if (!callee && !(resolved = callee = resolve(#name))) {         \
            if_missing;                                                 \
        }                                                               \
        keyword callee arguments;                                       \
    }

/* One FORWARD for each function in the OpenCL headers, written by tuner/layer/forwarders.py. */
#include "forwarders.inc"
