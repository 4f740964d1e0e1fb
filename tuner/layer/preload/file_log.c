/* Preloaded during a capture, to log which files the program reads, makes and appends to. It changes no call.
   tuner/layer/file_log.py reads the log. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "../c/1_base/hash.h"
#include "interpose.h"
#include "opening.h"
#include "paths.h"

enum { MOST_LOG_BYTES = 1 << 24, REMEMBERED = 1 << 12 };

static char log_path[PATH_MAX];
static __thread bool is_logging;

/* A copy, since the program may change its environment later. */
__attribute__((constructor)) static void read_setting(void) { join(log_path, "", getenv("LWSTUNE_FILE_LOG") ?: ""); }

static bool was_just_logged(const char *path, int flags)
{
    static _Atomic uint32_t hashes[REMEMBERED];
    uint64_t hash = hash_text(flags, path);
    return atomic_exchange(&hashes[hash % REMEMBERED], hash >> 32) == hash >> 32;
}

static void append(const char *kind, const struct stat *status, const char *path)
{
    char record[PATH_MAX + 64];
    int size = 1 + snprintf(record, sizeof record, "%s %lld %lld %s", kind, (long long)status->st_size,
                            status->st_mtim.tv_sec * 1000000000LL + status->st_mtim.tv_nsec, path);
    int file = open(log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0)
        return;
    /* To pass the limit on a file's size would send the program a signal. */
    struct rlimit limit;
    off_t end = lseek(file, 0, SEEK_END);
    if (end < MOST_LOG_BYTES && getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)end < limit.rlim_cur / 2)
        (void)!write(file, record, size);
    close(file);
}

static void log_use(const char *path, int flags)
{
    struct stat status = {0};
    if (stat(path, &status) != 0) {
        if (errno == ENOENT && flags & O_CREAT)
            append("made", &(struct stat){0}, path);
    } else if (S_ISREG(status.st_mode) && !(flags & O_TRUNC)) {
        if (flags & O_APPEND)
            append("appended", &status, path);
        if ((flags & O_ACCMODE) != O_WRONLY)
            append("read", &status, path);
    }
}

const char *before_opening(int folder, const char *path, int flags, char *room)
{
    if (is_logging || !*log_path || !path)
        return path;
    int cause = errno;
    is_logging = true;
    if (make_absolute(room, folder, path) && !is_special(room) && !was_just_logged(room, flags))
        log_use(room, flags);
    is_logging = false;
    errno = cause;
    return path;
}

#define MAKES(name, parameters, folder, ...)                        \
    INTERPOSE(int, name, parameters)                                \
    {                                                               \
        char room[PATH_MAX];                                        \
        before_opening(folder, path, O_WRONLY | O_CREAT, room);     \
        return CALL_NEXT(name, __VA_ARGS__);                        \
    }

MAKES(mkdir, (const char *path, int mode), AT_FDCWD, path, mode)
MAKES(mkdirat, (int at, const char *path, int mode), at, at, path, mode)
MAKES(rename, (const char *old, const char *path), AT_FDCWD, old, path)
MAKES(renameat, (int old_at, const char *old, int at, const char *path), at, old_at, old, at, path)
