/* Sends the C library's functions that take a path through the overlay. */
#include <dirent.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "interpose.h"
#include "opening.h"
#include "overlay.h"
#include "paths.h"

const char *before_opening(int folder, const char *path, int flags, char *room)
{
    enum use use = flags & O_TRUNC ? REPLACE : (flags & O_ACCMODE) != O_RDONLY ? CHANGE : LOOK;
    return redirect(folder, path, use | (flags & O_CREAT ? MAKE : 0) | (flags & O_NOFOLLOW ? NO_FOLLOW : 0), room);
}

#define REDIRECTED(result, name, parameters, folder, use, ...)  \
    INTERPOSE(result, name, parameters)                         \
    {                                                           \
        char room[PATH_MAX];                                    \
        path = redirect(folder, path, use, room);               \
        return CALL_NEXT(name, __VA_ARGS__);                    \
    }

#define AS_FLAGS_SAY (flags & AT_SYMLINK_NOFOLLOW ? NO_FOLLOW : 0)
#define WITH_POINTER(name, use) REDIRECTED(int, name, (const char *path, void *data), AT_FDCWD, use, path, data)
#define WITH_MODE(name, use) REDIRECTED(int, name, (const char *path, int mode), AT_FDCWD, use, path, mode)
#define WITH_FLAGS(name, type, use) \
    REDIRECTED(int, name, (int at, const char *path, type data, int flags), at, use | AS_FLAGS_SAY, at, path, data, flags)

WITH_POINTER(stat, LOOK)
WITH_POINTER(stat64, LOOK)
WITH_POINTER(__stat64_time64, LOOK)
WITH_POINTER(lstat, NO_FOLLOW)
WITH_POINTER(lstat64, NO_FOLLOW)
WITH_POINTER(__lstat64_time64, NO_FOLLOW)
WITH_FLAGS(fstatat, void *, LOOK)
WITH_FLAGS(fstatat64, void *, LOOK)
WITH_FLAGS(__fstatat64_time64, void *, LOOK)
REDIRECTED(int, statx, (int at, const char *path, int flags, unsigned mask, void *data), at, AS_FLAGS_SAY, at, path,
           flags, mask, data)
WITH_POINTER(statfs, LOOK)
WITH_POINTER(statfs64, LOOK)
WITH_POINTER(statvfs, LOOK)
WITH_POINTER(statvfs64, LOOK)
WITH_MODE(access, LOOK)
WITH_MODE(eaccess, LOOK)
WITH_MODE(euidaccess, LOOK)
WITH_FLAGS(faccessat, int, LOOK)
REDIRECTED(int, chdir, (const char *path), AT_FDCWD, LOOK, path)
REDIRECTED(DIR *, opendir, (const char *path), AT_FDCWD, LOOK, path)
REDIRECTED(ssize_t, readlink, (const char *path, char *text, size_t size), AT_FDCWD, NO_FOLLOW, path, text, size)
REDIRECTED(ssize_t, readlinkat, (int at, const char *path, char *text, size_t size), at, NO_FOLLOW, at, path, text, size)
REDIRECTED(ssize_t, listxattr, (const char *path, char *text, size_t size), AT_FDCWD, LOOK, path, text, size)

WITH_MODE(chmod, CHANGE)
WITH_FLAGS(fchmodat, int, CHANGE)
WITH_POINTER(utime, CHANGE)
WITH_POINTER(utimes, CHANGE)
WITH_FLAGS(utimensat, void *, CHANGE)
REDIRECTED(int, chown, (const char *path, uid_t user, gid_t group), AT_FDCWD, CHANGE, path, user, group)
REDIRECTED(int, truncate, (const char *path, long size), AT_FDCWD, CHANGE, path, size)
REDIRECTED(int, truncate64, (const char *path, int64_t size), AT_FDCWD, CHANGE, path, size)

WITH_MODE(mkdir, MAKE | NO_FOLLOW)
WITH_MODE(mkfifo, MAKE | NO_FOLLOW)
REDIRECTED(int, mkdirat, (int at, const char *path, int mode), at, MAKE | NO_FOLLOW, at, path, mode)
REDIRECTED(int, symlink, (const char *text, const char *path), AT_FDCWD, MAKE | NO_FOLLOW, text, path)
REDIRECTED(int, symlinkat, (const char *text, int at, const char *path), at, MAKE | NO_FOLLOW, text, at, path)

/* Programs that were built before glibc 2.33 call these. Later releases keep them out of reach of `dlsym`. */
#define VERSIONED_STATS(bits)                                                                                    \
    INTERPOSE(int, __fxstatat##bits, (int version, int at, const char *path, void *data, int flags))             \
    {                                                                                                            \
        char room[PATH_MAX];                                                                                     \
        path = redirect(at, path, AS_FLAGS_SAY, room);                                                           \
        return NEXT(__fxstatat##bits) ? CALL_NEXT(__fxstatat##bits, version, at, path, data, flags)              \
                                      : CALL_NEXT(fstatat##bits, at, path, data, flags);                         \
    }                                                                                                            \
    INTERPOSE(int, __xstat##bits, (int version, const char *path, void *data))                                   \
    {                                                                                                            \
        return own___fxstatat##bits(version, AT_FDCWD, path, data, 0);                                           \
    }                                                                                                            \
    INTERPOSE(int, __lxstat##bits, (int version, const char *path, void *data))                                  \
    {                                                                                                            \
        return own___fxstatat##bits(version, AT_FDCWD, path, data, AT_SYMLINK_NOFOLLOW);                         \
    }

VERSIONED_STATS()
VERSIONED_STATS(64)

INTERPOSE(int, unlinkat, (int at, const char *path, int flags))
{
    char room[PATH_MAX];
    struct stat status;
    path = redirect(at, path, NO_FOLLOW, room);
    int result = is_protected(path) ? lstat(path, &status) : CALL_NEXT(unlinkat, at, path, flags);
    if (result == 0)
        hide(path);
    return result;
}

INTERPOSE(int, unlink, (const char *path)) { return own_unlinkat(AT_FDCWD, path, 0); }
INTERPOSE(int, rmdir, (const char *path)) { return own_unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }
INTERPOSE(int, remove, (const char *path)) { return own_unlink(path) == 0 ? 0 : errno == EISDIR ? own_rmdir(path) : -1; }

#define MOVED(name, parameters, ...)                                      \
    INTERPOSE(int, name, parameters)                                      \
    {                                                                     \
        char old_room[PATH_MAX], room[PATH_MAX];                          \
        old = redirect(old_at, old, CHANGE | NO_FOLLOW, old_room);        \
        path = redirect(at, path, CHANGE | MAKE | NO_FOLLOW, room);       \
        int result = CALL_NEXT(name, __VA_ARGS__);                        \
        if (result == 0) {                                                \
            hide(old);                                                    \
            hide(path);                                                   \
        }                                                                 \
        return result;                                                    \
    }

MOVED(renameat, (int old_at, const char *old, int at, const char *path), old_at, old, at, path)
MOVED(renameat2, (int old_at, const char *old, int at, const char *path, unsigned flags), old_at, old, at, path, flags)
/* Here the old path's copy stays, and so that file is still seen. */
MOVED(linkat, (int old_at, const char *old, int at, const char *path, int flags), old_at, old, at, path, flags)
INTERPOSE(int, rename, (const char *old, const char *path)) { return own_renameat(AT_FDCWD, old, AT_FDCWD, path); }
INTERPOSE(int, link, (const char *old, const char *path)) { return own_linkat(AT_FDCWD, old, AT_FDCWD, path, 0); }

/* The C library fills in the name of the copy, and the program gets the same letters. */
static void copy_letters(char *pattern, const char *made)
{
    const char *name = strrchr(made, '/');
    if (made != pattern && name && strlen(name + 1) <= strlen(pattern))
        strcpy(pattern + strlen(pattern) - strlen(name + 1), name + 1);
}

#define TEMPORARY(result, name, parameters, ...)                          \
    INTERPOSE(result, name, parameters)                                   \
    {                                                                     \
        char room[PATH_MAX];                                              \
        char *path = (char *)redirect(AT_FDCWD, pattern, MAKE, room);     \
        result made = CALL_NEXT(name, __VA_ARGS__);                       \
        copy_letters(pattern, path);                                      \
        return made;                                                      \
    }

#define TEMPORARY_FILES(bits)                                                                       \
    TEMPORARY(int, mkstemp##bits, (char *pattern), path)                                            \
    TEMPORARY(int, mkostemp##bits, (char *pattern, int flags), path, flags)                         \
    TEMPORARY(int, mkstemps##bits, (char *pattern, int suffix), path, suffix)                       \
    TEMPORARY(int, mkostemps##bits, (char *pattern, int suffix, int flags), path, suffix, flags)    \
    INTERPOSE(FILE *, tmpfile##bits, (void)) { return fdopen(own_mkstemp64((char[]){"/XXXXXX"}), "w+"); }

TEMPORARY_FILES(64)
TEMPORARY_FILES()

INTERPOSE(char *, mkdtemp, (char *pattern))
{
    char room[PATH_MAX];
    char *path = (char *)redirect(AT_FDCWD, pattern, MAKE, room), *made = CALL_NEXT(mkdtemp, path);
    copy_letters(pattern, path);
    return made ? pattern : NULL;
}

INTERPOSE(char *, realpath, (const char *path, char *result))
{
    char room[PATH_MAX], real[PATH_MAX];
    if (!CALL_NEXT(realpath, redirect(AT_FDCWD, path, LOOK, room), real))
        return NULL;
    return result ? strcpy(result, as_seen(real)) : strdup(as_seen(real));
}

INTERPOSE(char *, __realpath_chk, (const char *path, char *result)) { return own_realpath(path, result); }

/* The entries differ only where `long` has 32 bits. */
struct short_entry {
    long inode, offset;
    unsigned short size;
    unsigned char type;
    char d_name[];
};

#define LISTING(name, entry)                                                                    \
    INTERPOSE(entry *, name, (DIR *folder))                                                     \
    {                                                                                           \
        entry *item;                                                                            \
        while ((item = CALL_NEXT(name, folder)) && is_hidden(dirfd(folder), item->d_name))      \
            continue;                                                                           \
        return item;                                                                            \
    }

#ifdef __GLIBC__
LISTING(readdir, struct short_entry)
#else
LISTING(readdir, struct dirent)
#endif
LISTING(readdir64, struct dirent)

/* Drivers load the kernels that they have just written. The call must be a jump, with nothing left on the stack,
   since the loader searches by its caller's run path. */
static __attribute__((noinline)) const char *library_path(const char *path)
{
    static __thread char room[PATH_MAX];
    const char *found = path && strchr(path, '/') && !strchr(path, '$') ? redirect(AT_FDCWD, path, LOOK, room) : NULL;
    return found && as_seen(found) != found ? found : path;
}

INTERPOSE(void *, dlopen, (const char *path, int flags)) { return NEXT(dlopen)(library_path(path), flags); }
