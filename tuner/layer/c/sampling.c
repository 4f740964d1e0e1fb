#include "sampling.h"

#include <pthread.h>

#include "map.h"
#include "session.h"
#include "support.h"

/* After a kernel's first shapes come two of each octave, and any that is frequent. */
enum { FIRST_SHAPES = 12, PER_OCTAVE = 2, MOST_SPREAD_SHAPES = 48, MOST_SHAPES = 96 };
enum { FREQUENT = 16, MOST_FREQUENT_SETS = 8, MOST_COUNTED = 1 << 18 };

/* The stored shapes of a kernel, or of one of its octaves. */
struct tally {
    size_t count;
    uint64_t last_id;
};

struct stored {
    size_t frequent_sets, argument_count;
    struct {
        uint64_t first;
        bool varies;
    } scalars[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map tallies, stored_shapes, repeats;

static struct tally *tally_of(uint64_t key)
{
    struct tally *tally = map_get(&tallies, key);
    if (!tally)
        map_set(&tallies, key, tally = allocate_zeroed(sizeof *tally));
    return tally;
}

static uint64_t octave_of(const struct launch *launch, uint64_t kernel_id)
{
    for (cl_uint axis = 0; axis < launch->axes; axis++)
        kernel_id = hash_number(kernel_id, __builtin_clzll(launch->global_size[axis]));
    return kernel_id;
}

/* Counts one more. The count itself is the map's value, and memory stays bounded. */
static uintptr_t repeated(uint64_t key)
{
    uintptr_t count = (uintptr_t)map_get(&repeats, key) + 1;
    if (count > 1 || repeats.count < MOST_COUNTED)
        map_set(&repeats, key, (void *)count);
    return count;
}

uint64_t stand_in_for(const struct launch *launch, uint64_t kernel_id, uint64_t id)
{
    pthread_mutex_lock(&lock);
    const struct tally *kernel = tally_of(kernel_id), *octave = tally_of(octave_of(launch, kernel_id));
    bool is_stored = session.stores_every_shape || map_get(&stored_shapes, id) || kernel->count < FIRST_SHAPES ||
                     (octave->count < PER_OCTAVE && kernel->count < MOST_SPREAD_SHAPES) ||
                     (repeated(id) >= FREQUENT && kernel->count < MOST_SHAPES);
    uint64_t found = is_stored ? id : octave->count ? octave->last_id : kernel->last_id;
    pthread_mutex_unlock(&lock);
    return found;
}

static uint64_t hash_of(const struct argument *argument)
{
    return argument->kind == ARG_SCALAR ? hash_bytes(0, argument->value, argument->size) : 0;
}

void note_stored(const struct launch *launch, uint64_t kernel_id, uint64_t id)
{
    const struct kernel *kernel = launch->kernel;
    pthread_mutex_lock(&lock);
    struct stored *stored = map_get(&stored_shapes, id);
    if (!stored) {
        stored = allocate_zeroed(sizeof *stored + kernel->argument_count * sizeof *stored->scalars);
        for (; stored->argument_count < kernel->argument_count; stored->argument_count++)
            stored->scalars[stored->argument_count].first = hash_of(&kernel->arguments[stored->argument_count]);
        map_set(&stored_shapes, id, stored);
        struct tally *both[] = {tally_of(kernel_id), tally_of(octave_of(launch, kernel_id))};
        for (size_t i = 0; i < 2; i++)
            *both[i] = (struct tally){both[i]->count + 1, id};
    }
    for (size_t i = 0; i < stored->argument_count && i < kernel->argument_count; i++) {
        if (!stored->scalars[i].varies && stored->scalars[i].first != hash_of(&kernel->arguments[i])) {
            stored->scalars[i].varies = true;
            store_varying(id, i);
        }
    }
    pthread_mutex_unlock(&lock);
}

bool has_become_frequent(struct slot slot)
{
    pthread_mutex_lock(&lock);
    struct stored *stored = map_get(&stored_shapes, slot.launch);
    bool is_frequent = stored && stored->frequent_sets < MOST_FREQUENT_SETS &&
                       repeated(hash_number(slot.launch, slot.scalars)) == FREQUENT;
    if (is_frequent)
        stored->frequent_sets++;
    pthread_mutex_unlock(&lock);
    return is_frequent;
}
