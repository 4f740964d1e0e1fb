#include "size_replay.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../4_measure/reads.h"

enum { UNKNOWN_LAUNCH_STATUS = 125 };

/* One launch of the first run. Zeros leave the size to the driver. */
struct record {
    uint64_t shape, size[3];
    /* The processes of a run share the records. */
    _Atomic uint64_t is_taken;
};

struct shape {
    struct record *first, *next;
    bool has_several_sizes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map shapes;
static struct record *end;

/* Local memory that follows the trial size would not suit the first run's, so it is part of the shape. */
static uint64_t shape_of(struct launch launch)
{
    launch.local_size = NULL;
    return hash_launch(&launch);
}

static void load_records(void)
{
    int file = open(session.first_sizes_path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return;
    size_t bytes = lseek(file, 0, SEEK_END);
    struct record *records = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (records == MAP_FAILED)
        return;
    for (end = records + bytes / sizeof *records; records < end; records++) {
        struct shape *shape = map_get(&shapes, records->shape);
        if (shape)
            shape->has_several_sizes |= memcmp(shape->first->size, records->size, sizeof records->size) != 0;
        else
            map_set(&shapes, records->shape, copy_bytes(&(struct shape){records, records, false}, sizeof *shape));
    }
}

/* Layers of one shape differ only in their order. NULL once all records of the shape are taken. */
static const struct record *take_next_record(struct shape *shape)
{
    if (!shape->has_several_sizes)
        return shape->first;
    pthread_mutex_lock(&lock);
    while (shape->next < end && (shape->next->shape != shape->first->shape || shape->next->is_taken++))
        shape->next++;
    const struct record *record = shape->next < end ? shape->next : NULL;
    pthread_mutex_unlock(&lock);
    return record;
}

const size_t *replayed_size(const struct launch *launch, size_t storage[static 3])
{
    if (session.size_log_path) {
        struct record record = {.shape = shape_of(*launch)};
        for (cl_uint axis = 0; launch->local_size && axis < launch->work_dim; axis++)
            record.size[axis] = launch->local_size[axis];
        append_to_file(session.size_log_path, &record, sizeof record);
    }
    if (!session.first_sizes_path)
        return launch->local_size;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_records);
    struct shape *shape = map_get(&shapes, shape_of(*launch));
    const struct record *record = shape ? take_next_record(shape) : NULL;
    if (!record) {
        /* A run that only goes on for longer than the first has shown all that it can. */
        if (shape) {
            driver.clFinish(launch->queue);
            after_waiting();
        }
        _exit(shape ? 0 : UNKNOWN_LAUNCH_STATUS);
    }
    for (size_t axis = 0; axis < 3; axis++)
        storage[axis] = record->size[axis];
    return storage[0] ? storage : NULL;
}
