#include "support.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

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

bool write_file(const char *path, const void *data, size_t size)
{
    SCOPED char *scratch = format("%s.tmp", path);
    FILE *file = fopen(scratch, "wbe");
    if (!file)
        return false;
    bool whole = fwrite(data, 1, size, file) == size;
    if (fclose(file) == 0 && whole && rename(scratch, path) == 0)
        return true;
    int cause = errno;
    remove(scratch);
    errno = cause;
    return false;
}
