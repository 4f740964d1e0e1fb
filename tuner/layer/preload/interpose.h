/* Takes the place of functions of the C library, in a library that is preloaded. */
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>

/* The label keeps the symbol's name as it is, where the C library's headers would turn `open` into `open64`. */
#define INTERPOSE(result, name, parameters)                                               \
    __attribute__((visibility("default"))) result own_##name parameters __asm__(#name); \
    result own_##name parameters

/* The function that the program would have called, or NULL if this C library has none of the name. */
#define NEXT(name)                                                          \
    ({                                                                      \
        static void *_Atomic found;                                         \
        if (!found)                                                         \
            found = dlsym(RTLD_NEXT, #name);                                \
        (__typeof__(&own_##name))found;                                     \
    })

#define CALL_NEXT(name, ...)                                                                     \
    ({                                                                                           \
        __typeof__(&own_##name) next = NEXT(name);                                               \
        next ? next(__VA_ARGS__) : (errno = ENOSYS, (__typeof__(next(__VA_ARGS__)))-1);          \
    })

/* The last argument of `open`. It is rubbish if none was given, and is then not used. */
#define MODE_AFTER(flags)                  \
    ({                                     \
        va_list rest;                      \
        va_start(rest, flags);             \
        int mode = va_arg(rest, int);      \
        va_end(rest);                      \
        mode;                              \
    })
