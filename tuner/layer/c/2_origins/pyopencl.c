/* PyOpenCL's cache may be in any folder, and its binaries differ at every build. But the Python function that
   loads one holds the source and the options by which it has just looked the binary up. They are read from
   its variables; no Python code is run, and if any is missing the origin is simply not known. */
#include "pyopencl.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "../1_base/support.h"
#include "headers.h"

#define RANDOM_NAME "pyopencl_defeat_cache_"

#define PYTHON_CALLS(X)                                                                            \
    X(void *, PyGILState_GetThisThreadState, void) X(void *, PyEval_GetGlobals, void)              \
    X(void *, PyEval_GetLocals, void) X(void *, PyDict_GetItemString, void *, const char *)        \
    X(void *, PyList_GetItem, void *, ssize_t) X(void *, PyObject_Str, void *)                     \
    X(const char *, PyUnicode_AsUTF8, void *) X(const char *, PyBytes_AsString, void *)            \
    X(void, Py_DecRef, void *) X(void *, PyErr_Occurred, void) X(void, PyErr_Clear, void)

static struct {
#define X(result, name, ...) result (*name)(__VA_ARGS__);
    PYTHON_CALLS(X)
#undef X
    /* The state of the thread that holds the interpreter's lock. NULL unless all of the calls were found. */
    void *(*running_thread)(void);
} python;

static void find_python(void)
{
#define X(result, name, ...) \
    if (!(python.name = dlsym(RTLD_DEFAULT, #name))) \
        return;
    PYTHON_CALLS(X)
#undef X
    python.running_thread = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked")
                                ?: dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
}

static void find_python_quietly(void)
{
    find_python();
    /* A failed search must not show up in the program's own dlerror. */
    dlerror();
}

static void *variable(void *scope, const char *name)
{
    return scope ? python.PyDict_GetItemString(scope, name) : NULL;
}

/* A copy of bytes, or of anything else as text. */
static char *text_of(void *object)
{
    const char *bytes = object ? python.PyBytes_AsString(object) : NULL;
    python.PyErr_Clear();
    if (!object || bytes)
        return bytes ? format("%s", bytes) : NULL;
    void *shown = python.PyObject_Str(object);
    const char *text = shown ? python.PyUnicode_AsUTF8(shown) : NULL;
    char *copy = text ? format("%s", text) : NULL;
    python.Py_DecRef(shown);
    python.PyErr_Clear();
    return copy;
}

static bool is_called_by_cache(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_python_quietly);
    void *thread = python.running_thread ? python.running_thread() : NULL;
    if (!thread || thread != python.PyGILState_GetThisThreadState() || python.PyErr_Occurred())
        return false;
    SCOPED char *module = text_of(variable(python.PyEval_GetGlobals(), "__name__"));
    return module && strcmp(module, "pyopencl.cache") == 0;
}

static bool is_unchanged_since(const char *path, struct timespec time)
{
    struct stat status;
    return stat(path, &status) == 0 &&
           (status.st_ctim.tv_sec < time.tv_sec ||
            (status.st_ctim.tv_sec == time.tv_sec && status.st_ctim.tv_nsec < time.tv_nsec));
}

/* PyOpenCL has just checked the headers that the entry's `info` lists. It misses those named by macros. */
static bool was_built_with(const struct scan *scan, const char *folder, const char *entry)
{
    SCOPED char *path = format("%s/%s/info", folder, entry);
    size_t size;
    SCOPED char *info = read_file(path, &size);
    struct stat status;
    bool certain = info && stat(path, &status) == 0;
    for (size_t i = 0; certain && i < scan->header_count; i++) {
        const struct header *header = &scan->headers[i];
        certain = memmem(info, size, header->real_path, strlen(header->real_path)) ||
                  (header->has_absolute_path && is_unchanged_since(header->real_path, status.st_mtim));
    }
    return certain;
}

static bool headers_are_as_built(void *locals, const char *source, const char *options)
{
    struct scan scan = scan_source(source, options);
    SCOPED char *folder = text_of(variable(locals, "cache_dir"));
    void *entries = variable(locals, "cache_keys"), *item;
    bool certain = folder && entries;
    for (ssize_t i = 0; certain && scan.header_count && (item = python.PyList_GetItem(entries, i)); i++) {
        SCOPED char *entry = text_of(item);
        certain = entry && was_built_with(&scan, folder, entry);
    }
    python.PyErr_Clear();
    free_scan(&scan);
    return certain;
}

struct origin origin_in_pyopencl_cache(void)
{
    if (!is_called_by_cache())
        return (struct origin){0};
    void *locals = python.PyEval_GetLocals();
    SCOPED char *source = text_of(variable(locals, "src")), *options = text_of(variable(locals, "options_bytes"));
    if (source)
        drop_random_suffix(source);
    bool known = source && options && headers_are_as_built(locals, source, options);
    return known ? origin_of_source(source, options, 0, NULL) : (struct origin){0};
}

void drop_random_suffix(char *source)
{
    char *suffix = strstr(source, "\n\n__constant int " RANDOM_NAME);
    if (suffix && !strchr(suffix + 2, '\n'))
        *suffix = '\0';
}

void blank_random_name(unsigned char *binary, size_t size)
{
    unsigned char *end = binary + size;
    for (unsigned char *at = binary; (at = memmem(at, end - at, RANDOM_NAME, strlen(RANDOM_NAME)));)
        for (at += strlen(RANDOM_NAME); at < end && isxdigit(*at); at++)
            *at = '0';
}
