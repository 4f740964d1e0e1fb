/* The entry points of the library as libOpenCL.so, in front of the one that LWSTUNE_VENDOR names. */
#include "stand_in.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "session.h"

const char lwstune_stand_in[] = "lws-tuner";

static void *_Atomic vendor;
static _Atomic bool has_failed;

bool is_in_stand_in(const void *address)
{
    Dl_info own, other;
    return dladdr((const void *)&vendor, &own) && dladdr(address, &other) && own.dli_fbase == other.dli_fbase;
}

/* The lock is not held around the dynamic linker, which may be running a constructor that calls us. */
static void connect_to(void *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct driver found;
#define X(name) found.name = find_symbol(library, #name);
    HOOKED_CALLS(X) EXTENSION_CALLS(X) OTHER_CALLS(X)
#undef X
    pthread_mutex_lock(&lock);
    if (!vendor) {
        driver = found;
        start_session();
        vendor = library;
    }
    pthread_mutex_unlock(&lock);
}

void *open_vendor(void)
{
    if (vendor || has_failed)
        return vendor;
    /* The vendor's library may have our other name as its soname, and would then answer to it. */
    dlopen("libOpenCL.so", RTLD_LAZY | RTLD_LOCAL);

    const char *path = getenv("LWSTUNE_VENDOR");
    void *library = path && *path ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : NULL;
    if (library && !find_symbol(library, "lwstune_stand_in"))
        connect_to(library);
    else if (!atomic_exchange(&has_failed, true))
        fprintf(stderr, "lwstune: set LWSTUNE_VENDOR to the full path of the real OpenCL library (%s)\n",
                library ? "it names the stand-in itself" : path && *path ? dlerror() : "it is not set");
    return vendor;
}

/* Our hook, else the vendor's function; NULL if the vendor has none. */
static void *resolve(const char *name)
{
    note_reached();
    return open_vendor() ? hook_or(name, find_symbol(vendor, name)) : NULL;
}

/* `keyword` is `return`, or nothing for a void function. */
#define FORWARD(type, name, parameters, keyword, arguments, if_missing) \
    EXPORT type name parameters                                         \
    {                                                                   \
        static __typeof__(name) *_Atomic resolved;                      \
        __typeof__(name) *callee = resolved;                            \
        if (!callee)                                                    \
            resolved = callee = resolve(#name);                         \
        if (!callee) {                                                  \
            if_missing;                                                 \
        }                                                               \
        keyword callee arguments;                                       \
    }

/* One FORWARD for each function in the OpenCL headers, written by tuner/layer/forwarders.py. */
#include "forwarders.inc"

/* AddressSanitizer would refuse to start a program in which a library is preloaded ahead of its own. */
EXPORT __attribute__((no_sanitize_address)) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
