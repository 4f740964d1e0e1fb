#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void *checked(void *allocation)
{
    if (!allocation) {
        fputs("lwstune: out of memory\n", stderr);
        abort();
    }
    return allocation;
}

void *allocate_zeroed(size_t size) { return checked(calloc(1, size ? size : 1)); }

void *copy_bytes(const void *data, size_t size) { return memcpy(allocate_zeroed(size), data, size); }

char *format(const char *pattern, ...)
{
    char *text;
    va_list values;
    va_start(values, pattern);
    int length = vasprintf(&text, pattern, values);
    va_end(values);
    return checked(length < 0 ? NULL : text);
}

char *read_file(const char *path, size_t *size)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return NULL;
    if (!S_ISREG(status.st_mode)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
        return NULL;
    }
    FILE *file = fopen(path, "rbe");
    if (!file)
        return NULL;
    char *data = malloc(status.st_size + 1);
    if (data) {
        *size = fread(data, 1, status.st_size, file);
        data[*size] = '\0';
    }
    fclose(file);
    return data;
}

bool write_all(int file, const void *data, size_t size)
{
    sigset_t too_large, before;
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &too_large, &before);
    for (const char *next = data; size;) {
        ssize_t count = write(file, next, size);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            break;
        next += count;
        size -= count;
    }
    int cause = errno;
    if (size && cause == EFBIG)
        sigtimedwait(&too_large, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    return !size;
}

bool append_to_file(const char *path, const void *data, size_t size)
{
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    bool whole = file >= 0 && write_all(file, data, size);
    int cause = errno;
    if (file >= 0)
        close(file);
    errno = cause;
    return whole;
}

bool write_file(const char *path, const void *data, size_t size)
{
    SCOPED char *scratch = format("%s.%ld.tmp", path, syscall(SYS_gettid));
    int file = open(scratch, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    bool whole = write_all(file, data, size);
    if (close(file) == 0 && whole && rename(scratch, path) == 0)
        return true;
    int cause = errno;
    remove(scratch);
    errno = cause;
    return false;
}
