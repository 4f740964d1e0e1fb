/* Every function with which a program opens a file. Each preloaded library is linked with this. */
#include "opening.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "interpose.h"

static int flags_of(const char *mode)
{
    int access = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    return access | (*mode == 'w' ? O_CREAT | O_TRUNC : *mode == 'a' ? O_CREAT | O_APPEND : 0);
}

#define OPEN(name, parameters, folder, flags, ...)               \
    INTERPOSE(int, name, parameters)                             \
    {                                                            \
        char room[PATH_MAX];                                     \
        path = before_opening(folder, path, flags, room);        \
        return CALL_NEXT(name, __VA_ARGS__);                     \
    }

#define OPEN_STREAM(name, parameters, ...)                               \
    INTERPOSE(FILE *, name, parameters)                                  \
    {                                                                    \
        char room[PATH_MAX];                                             \
        path = before_opening(AT_FDCWD, path, flags_of(mode), room);     \
        return CALL_NEXT(name, __VA_ARGS__);                             \
    }

/* Those that end in _2 are what _FORTIFY_SOURCE calls. */
#define OPENERS(bits)                                                                                              \
    OPEN(open##bits, (const char *path, int flags, ...), AT_FDCWD, flags, path, flags, MODE_AFTER(flags))          \
    OPEN(openat##bits, (int at, const char *path, int flags, ...), at, flags, at, path, flags, MODE_AFTER(flags))  \
    OPEN(__open##bits##_2, (const char *path, int flags), AT_FDCWD, flags, path, flags)                            \
    OPEN(__openat##bits##_2, (int at, const char *path, int flags), at, flags, at, path, flags)                    \
    OPEN(creat##bits, (const char *path, int mode), AT_FDCWD, O_WRONLY | O_CREAT | O_TRUNC, path, mode)            \
    OPEN_STREAM(fopen##bits, (const char *path, const char *mode), path, mode)                                     \
    OPEN_STREAM(freopen##bits, (const char *path, const char *mode, FILE *stream), path, mode, stream)

OPENERS()
OPENERS(64)
