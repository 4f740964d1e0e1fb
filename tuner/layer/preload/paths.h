/* Nothing in these libraries allocates memory, since allocators open files too. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The result has PATH_MAX bytes, as has every path that is written here. False if they are too few. */
static inline bool join(char *result, const char *start, const char *end)
{
    size_t first = strlen(start), second = strlen(end);
    if (first + second >= PATH_MAX)
        return false;
    memmove(result + first, end, second + 1);
    memmove(result, start, first);
    return true;
}

static inline bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return length && strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/');
}

/* Whether it is a device or a view of the kernel, and holds none of the program's files. */
static inline bool is_special(const char *path)
{
    return is_within(path, "/proc") || is_within(path, "/sys") ||
           (is_within(path, "/dev") && !is_within(path, "/dev/shm"));
}

/* `folder` is as for `openat`. */
static inline bool make_absolute(char *result, int folder, const char *path)
{
    if (*path == '/')
        return join(result, "", path);
    char link[32];
    snprintf(link, sizeof link, folder == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", folder);
    ssize_t length = readlink(link, result, PATH_MAX - 2);
    if (length <= 0)
        return false;
    strcpy(result + length, "/");
    return join(result, result, path);
}
