/* The entry points of the library as libOpenCL.so, in front of the one that LWSTUNE_VENDOR names. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../../devices/c/wrapper.h"
#include "../1_base/driver.h"
#include "../1_base/report.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../6_hooks/extensions.h"

/* Marks this library, so that it never forwards to itself. */
EXPORT const char lwstune_stand_in[] = "lws-tuner";

static void *_Atomic vendor;
static pointer_loader *_Atomic vendors_loader;
static _Atomic bool has_failed;

/* The C library's dlsym, not ours. */
static void *find_symbol(void *library, const char *name);

/* Sanitizers call dlsym before they are ready for instrumented code, or for any function that they wrap. */
#define EARLY __attribute__((no_sanitize_address, no_sanitize_thread))

EARLY static bool is_opencl_name(const char *name)
{
    return name[0] == 'c' && name[1] == 'l' && name[2] >= 'A' && name[2] <= 'Z';
}

static bool is_in_stand_in(const void *address)
{
    Dl_info own, other;
    return dladdr((const void *)&vendor, &own) && dladdr(address, &other) && own.dli_fbase == other.dli_fbase;
}

/* A Pixel's wrapper calls dlsym itself, and must get the driver's own functions. */
static _Thread_local bool is_in_wrapper;

static void *find_in_vendor(void *library, const char *name)
{
    pointer_loader *load = vendors_loader;
    void *found = find_symbol(library, name);
    if (found || !load || !is_opencl_name(name))
        return found;
    is_in_wrapper = true;
    found = load(name);
    is_in_wrapper = false;
    return is_in_stand_in(found) ? NULL : found;
}

/* One launcher was started by another, whose stand-in comes first and does all the work. */
static bool is_second_stand_in(void) { return !is_in_stand_in(lwstune_stand_in); }

/* Set once the program's launches are sure to come to us. */
static _Atomic bool was_reached;
static const char *_Atomic other_library;
static pid_t watched;

static int is_file(struct dl_phdr_info *library, size_t size, void *wanted)
{
    (void)size;
    struct stat status, *file = wanted;
    return library->dlpi_name && stat(library->dlpi_name, &status) == 0 && status.st_dev == file->st_dev &&
           status.st_ino == file->st_ino;
}

static int has_name(struct dl_phdr_info *library, size_t size, void *wanted)
{
    (void)size;
    return library->dlpi_name && strstr(library->dlpi_name, wanted);
}

/* Says so, as a process ends, if it had a driver but never came to the stand-in. */
static void warn_if_bypassed(void)
{
    const char *vendor_path = getenv("LWSTUNE_VENDOR");
    struct stat file;
    /* A program with a loader of its own is served by the layer. */
    if (was_reached || !vendor_path || getpid() != watched || dl_iterate_phdr(has_name, LAYER_FILE))
        return;
    if (other_library)
        fprintf(stderr,
                "lwstune: the program bypassed the stand-in: it took OpenCL from %s, not from %s. None of its "
                "launches was seen; name that library with --stand-in or LWSTUNE_VENDOR\n",
                other_library, vendor_path);
    else if (stat(vendor_path, &file) == 0 && dl_iterate_phdr(is_file, &file))
        fprintf(stderr,
                "lwstune: process %d loaded %s, but none of its OpenCL calls was seen. If it made any, it bypassed "
                "the stand-in, as through RTLD_DEEPBIND or an earlier entry of LD_PRELOAD\n",
                (int)watched, vendor_path);
}

/* Bionic runs no destructor of a preloaded library. */
__attribute__((constructor)) static void start_watching(void)
{
    watched = getpid();
    if (!is_second_stand_in())
        atexit(warn_if_bypassed);
}

/* The lock is not held around the dynamic linker, which may be running a constructor that calls us. */
static void connect_to(void *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct driver found;
    is_in_wrapper = true;
    vendors_loader = enable_wrapper(library, find_symbol);
    is_in_wrapper = false;
#define X(name) found.name = find_in_vendor(library, #name);
    HOOKED_CALLS(X) EXTENSION_CALLS(X) OTHER_CALLS(X)
#undef X
    pthread_mutex_lock(&lock);
    if (!vendor) {
        driver = found;
        start_session();
        report_at_end();
        vendor = library;
    }
    pthread_mutex_unlock(&lock);
}

/* The library that LWSTUNE_VENDOR names, with the hooks leading to it. NULL, with one message, if it fails. */
static void *open_vendor(void)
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
    was_reached = true;
    return open_vendor() ? hook_or(name, find_in_vendor(vendor, name)) : NULL;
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

/* For a function of the vendor's that the headers lack. Every OpenCL function takes and gives only integers and
   pointers, so passing on more words than any of them takes serves them all. `volatile` rules out a tail
   call, which could store the surplus words back into the caller's frame. */
#define FOUR(type, prefix) type prefix##0, type prefix##1, type prefix##2, type prefix##3
#define WORDS(type) (FOUR(type, a), FOUR(type, b), FOUR(type, c), FOUR(type, d), FOUR(type, e), FOUR(type, f))
#define FORWARD_UNDECLARED(name)                                                             \
    EXPORT uint64_t name WORDS(uintptr_t)                                                    \
    {                                                                                        \
        __typeof__(name) *callee = resolve(#name);                                           \
        volatile uint64_t result = callee ? callee WORDS() : (uint64_t)CL_INVALID_OPERATION; \
        return result;                                                                       \
    }

/* One use of these macros for each function, written by tuner/layer/forwarders.py. */
#include "forwarders.inc"

/* AddressSanitizer would refuse to start a program in which a library is preloaded ahead of its own. */
EXPORT __attribute__((no_sanitize_address)) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* Once dlsym is ours, the real one can be reached only by its version. */
#if defined(__ANDROID__)
#if __ANDROID_API__ >= 24
#define DLSYM_VERSION "LIBC"
#endif
#elif defined(__GLIBC__) && defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#elif defined(__GLIBC__) && defined(__aarch64__)
#define DLSYM_VERSION "GLIBC_2.17"
#elif defined(__GLIBC__) && defined(__arm__)
#define DLSYM_VERSION "GLIBC_2.4"
#elif defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 34)
#define DLSYM_VERSION "GLIBC_2.34"
#endif

#ifndef DLSYM_VERSION

static void *find_symbol(void *library, const char *name) { return dlsym(library, name); }

#else

/* RTLD_NEXT and RTLD_DEFAULT depend on who calls, so the real dlsym must find the program's return address. */
#if __has_attribute(musttail)
#define TAIL_CALL __attribute__((musttail))
#else
#define TAIL_CALL
#endif
#ifdef __clang__
#define OPTIMIZED
#else
#define OPTIMIZED __attribute__((optimize("O2", "optimize-sibling-calls")))
#endif

typedef void *lookup(void *, const char *);

EARLY static lookup *real_dlsym(void)
{
    static lookup *_Atomic real;
    /* Where we are not preloaded, the C library may come before us. */
    if (!real)
        real = dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION) ?: dlvsym(RTLD_DEFAULT, "dlsym", DLSYM_VERSION);
    return real;
}

static void *find_symbol(void *library, const char *name) { return real_dlsym()(library, name); }

/* The program has found its way to launches somewhere else. */
static void note_other_library(const void *function)
{
    Dl_info library;
    if (!other_library && dladdr(function, &library) && !is_in_stand_in(function))
        other_library = format("%s", library.dli_fname);
}

static bool is_enabler(const char *name) { return strcmp(name, ENABLER) == 0; }
static bool is_pointer_loader(const char *name) { return strcmp(name, POINTER_LOADER) == 0; }

static bool leads_to_launches(const char *name)
{
    return strcmp(name, "clEnqueueNDRangeKernel") == 0 || is_pointer_loader(name);
}

/* Would the search have gone through the vendor's library, if we did not stand in its place? */
static bool passes_through_us(void *library, const char *name)
{
    /* Being preloaded puts us in the global scope, where the vendor's other interfaces must not appear. */
    return find_symbol(library, "lwstune_stand_in") && (is_opencl_name(name) || library != dlopen(NULL, RTLD_LAZY));
}

/* Inlined, the local variables of these two could keep the compiler from making dlsym's tail call. */
__attribute__((noinline)) static bool is_for_vendor(void *library, const char *name)
{
    if (is_in_wrapper)
        return false;
    void *found = find_symbol(library, name);
    bool is_of_opencl = is_opencl_name(name) || is_enabler(name) || is_pointer_loader(name);
    if ((found && !is_of_opencl) || (!found && !passes_through_us(library, name)) || is_second_stand_in())
        return false;
    void *opened = open_vendor(), *vendors = opened ? find_in_vendor(opened, name) : NULL;
    bool answer = opened && (found ? found == vendors || is_in_stand_in(found) : vendors != NULL);
    if (found && !answer && leads_to_launches(name))
        note_other_library(found);
    /* Bionic would keep the error of one of our own searches. */
    dlerror();
    return answer;
}

static void enabled_already(void) {}

__attribute__((noinline)) static void *vendors_symbol(const char *name)
{
    if (leads_to_launches(name))
        was_reached = true;
    if (is_enabler(name))
        return enabled_already;
    return is_pointer_loader(name) ? (void *)resolve : hook_or(name, find_in_vendor(open_vendor(), name));
}

/* Whichever name or path a program opened, it finds the vendor's symbols and no others, with our hooks in place of
   the functions that they lead to. */
EXPORT EARLY OPTIMIZED void *dlsym(void *library, const char *name)
{
    bool may_be_ours = library != RTLD_NEXT && (library != RTLD_DEFAULT || is_opencl_name(name));
    if (may_be_ours && is_for_vendor(library, name))
        return vendors_symbol(name);
    TAIL_CALL return real_dlsym()(library, name);
}

#endif
