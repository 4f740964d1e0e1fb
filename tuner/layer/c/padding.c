#include "padding.h"

#include <pthread.h>

#include "map.h"
#include "objects.h"
#include "session.h"
#include "support.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The phases in `by_storage` are those of a storage's first byte, so that sub-buffers share them. */
static struct map by_argument, by_storage;

/* Each line has a kernel's name, an argument's place and its marks. */
static void load_arguments(void)
{
    size_t size;
    char *text = read_file(session.padding_path, &size);
    for (char *line; (line = strsep(&text, "\n")) && *line;) {
        uint64_t name_hash = hash_text(0, strsep(&line, " "));
        uint64_t place = strtoull(line, &line, 10);
        map_set(&by_argument, hash_number(name_hash, place), line + 1);
    }
}

/* Zero if the handle is not that of a memory object. */
static uint64_t storage_of(cl_mem buffer, size_t *start)
{
    struct object_facts facts;
    look_up_objects(1, (void *[]){buffer}, &facts);
    *start = facts.span.start;
    return facts.span.storage > HOST_STORAGE ? facts.span.storage : facts.serial;
}

/* An element begins at `offset` in the buffer. */
static void set_padding(cl_mem buffer, const char *marks, size_t offset)
{
    size_t start, period = strlen(marks);
    uint64_t storage = storage_of(buffer, &start);
    if (!storage)
        return;
    struct padding padding = {marks, period, period - (start + offset) % period};
    pthread_mutex_lock(&lock);
    free(map_set(&by_storage, storage, copy_bytes(&padding, sizeof padding)));
    pthread_mutex_unlock(&lock);
}

void note_padding(const struct launch *launch)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!session.padding_path)
        return;
    pthread_once(&once, load_arguments);
    const struct kernel *kernel = launch->kernel;
    for (cl_uint i = 0; i < kernel->argument_count; i++) {
        const char *marks = map_get(&by_argument, hash_number(kernel->name_hash, i));
        cl_mem buffer;
        memcpy(&buffer, kernel->arguments[i].bytes, sizeof buffer);
        if (marks)
            set_padding(buffer, marks, 0);
    }
}

struct padding padding_of(cl_mem buffer)
{
    if (!session.padding_path)
        return (struct padding){0};
    size_t start;
    uint64_t storage = storage_of(buffer, &start);
    pthread_mutex_lock(&lock);
    const struct padding *known = map_get(&by_storage, storage);
    struct padding padding = known ? *known : (struct padding){0};
    pthread_mutex_unlock(&lock);
    padding.phase += start;
    return padding;
}

/* A program may read its results through a staging buffer. */
cl_int hook_clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                                size_t size, cl_uint count, const cl_event *wait_list, cl_event *event)
{
    struct padding padding = padding_of(from);
    if (padding.marks)
        set_padding(to, padding.marks, to_offset + padding.period - (padding.phase + from_offset) % padding.period);
    return driver.clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, size, count, wait_list, event);
}
