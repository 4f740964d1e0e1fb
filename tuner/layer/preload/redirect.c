/* Preloaded so that a program opens the file LWSTUNE_REDIRECT_TO wherever it names LWSTUNE_REDIRECT_FROM.
   It can neither write, remove nor replace the real file. */
#include <stdlib.h>
#include <sys/stat.h>

#include "interpose.h"
#include "opening.h"
#include "paths.h"

static char real_path[PATH_MAX], substitute[PATH_MAX];

/* Copies, since the program may change its environment later. Another constructor may open the file first. */
__attribute__((constructor)) static void read_settings(void)
{
    if (!*real_path && join(substitute, "", getenv("LWSTUNE_REDIRECT_TO") ?: "") && *substitute)
        join(real_path, "", getenv("LWSTUNE_REDIRECT_FROM") ?: "");
}

/* By any of its names. It is looked up each time, since others may replace it meanwhile. */
static bool is_real_file(int folder, const char *path)
{
    /* The calls that are made here come back. */
    static __thread volatile bool is_busy;
    if (is_busy || !path)
        return false;
    struct stat named, real;
    int cause = errno;
    is_busy = true;
    read_settings();
    bool is_same = stat(real_path, &real) == 0 && fstatat(folder, path, &named, 0) == 0 &&
                   named.st_dev == real.st_dev && named.st_ino == real.st_ino;
    is_busy = false;
    errno = cause;
    return is_same;
}

const char *before_opening(int folder, const char *path, int flags, char *room)
{
    (void)flags, (void)room;
    return is_real_file(folder, path) ? substitute : path;
}

/* `cp` refuses a file that is not the one that it has just examined. */
#define EXAMINES(name, parameters, folder, ...)                 \
    INTERPOSE(int, name, parameters)                            \
    {                                                           \
        path = is_real_file(folder, path) ? substitute : path;  \
        return CALL_NEXT(name, __VA_ARGS__);                    \
    }

EXAMINES(stat, (const char *path, void *data), AT_FDCWD, path, data)
EXAMINES(stat64, (const char *path, void *data), AT_FDCWD, path, data)
EXAMINES(fstatat, (int at, const char *path, void *data, int flags), at, at, path, data, flags)
EXAMINES(fstatat64, (int at, const char *path, void *data, int flags), at, at, path, data, flags)

#define REMOVES(name, parameters, folder, ...)                                                      \
    INTERPOSE(int, name, parameters)                                                                \
    {                                                                                               \
        return is_real_file(folder, path) ? truncate(substitute, 0) : CALL_NEXT(name, __VA_ARGS__); \
    }

REMOVES(remove, (const char *path), AT_FDCWD, path)
REMOVES(unlink, (const char *path), AT_FDCWD, path)
REMOVES(unlinkat, (int at, const char *path, int flags), at, at, path, flags)

/* The real file stays where it is, and what would take its place is discarded. */
#define RENAMES(name, parameters, old_folder, folder, ...)                                               \
    INTERPOSE(int, name, parameters)                                                                     \
    {                                                                                                    \
        if (is_real_file(old_folder, old))                                                               \
            return 0;                                                                                    \
        return is_real_file(folder, path) ? unlinkat(old_folder, old, 0) : CALL_NEXT(name, __VA_ARGS__); \
    }

RENAMES(rename, (const char *old, const char *path), AT_FDCWD, AT_FDCWD, old, path)
RENAMES(renameat, (int old_at, const char *old, int at, const char *path), old_at, at, old_at, old, at, path)
RENAMES(renameat2, (int old_at, const char *old, int at, const char *path, unsigned flags), old_at, at, old_at, old,
        at, path, flags)
