/* Takes the place of dlsym. Whichever name or path a program opened, it finds the vendor's symbols and no
   others, with our hooks in place of the functions that they lead to. */
#include "stand_in.h"

#include <dlfcn.h>
#include <string.h>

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

void *find_symbol(void *library, const char *name) { return dlsym(library, name); }

#else

/* Sanitizers call dlsym before they are ready for instrumented code, or for any function that they wrap. */
#define EARLY __attribute__((no_sanitize_address, no_sanitize_thread))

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

void *find_symbol(void *library, const char *name) { return real_dlsym()(library, name); }

EARLY static bool is_opencl_name(const char *name)
{
    return name[0] == 'c' && name[1] == 'l' && name[2] >= 'A' && name[2] <= 'Z';
}

static bool is_launcher(const char *name) { return strcmp(name, "clEnqueueNDRangeKernel") == 0; }

/* Would the search have gone through the vendor's library, if we did not stand in its place? */
static bool passes_through_us(void *library, const char *name)
{
    /* Being preloaded puts us in the global scope, where the vendor's other interfaces must not appear. */
    return find_symbol(library, "lwstune_stand_in") && (is_opencl_name(name) || library != dlopen(NULL, RTLD_LAZY));
}

static bool is_for_vendor(void *library, const char *name)
{
    void *found = find_symbol(library, name);
    if ((found && !is_opencl_name(name)) || (!found && !passes_through_us(library, name)) || is_second_stand_in())
        return false;
    void *vendor = open_vendor(), *vendors = vendor ? find_symbol(vendor, name) : NULL;
    bool answer = vendor && (found ? found == vendors || is_in_stand_in(found) : vendors != NULL);
    if (found && !answer && is_launcher(name))
        note_other_library(found);
    /* Bionic would keep the error of one of our own searches. */
    dlerror();
    return answer;
}

static void *vendors_symbol(const char *name)
{
    if (is_launcher(name))
        note_reached();
    return hook_or(name, find_symbol(open_vendor(), name));
}

EXPORT EARLY OPTIMIZED void *dlsym(void *library, const char *name)
{
    bool may_be_ours = library != RTLD_NEXT && (library != RTLD_DEFAULT || is_opencl_name(name));
    if (may_be_ours && is_for_vendor(library, name))
        return vendors_symbol(name);
    TAIL_CALL return real_dlsym()(library, name);
}

#endif
