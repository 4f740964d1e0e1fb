#include "offers.h"

#include <pthread.h>

#include "../1_base/map.h"
#include "../1_base/support.h"
#include "../4_measure/profile.h"
#include "../4_measure/reads.h"
#include "../5_capture/capture.h"
#include "pause.h"

/* The first few launches are all timed, and after them one stands for several. That number is a prime, so that
   the samples keep step with no rhythm of the program's. */
enum { FIRST_TIMED = 4, LAUNCHES_PER_SAMPLE = 13, MOST_RECORDS = 4096, FIRST_OFFER_NS = 10000000 };

struct record {
    uint64_t id, offered_id;
    struct launch_counts counts;
    struct next_offer next;
    /* For each argument, the hash of its first value. */
    uint64_t first[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map by_id;
static struct record *records[MOST_RECORDS];
static uint64_t total_ns;

/* A service may make new shapes for ever. Of two records in turn, the one that has cost less makes room. */
static struct record **free_place(void)
{
    static size_t turn;
    struct record **one = &records[turn++ % MOST_RECORDS], **other = &records[turn % MOST_RECORDS];
    struct record **place = *one && *other && (*other)->counts.time_ns < (*one)->counts.time_ns ? other : one;
    if (*place)
        free(map_set(&by_id, (*place)->id, NULL));
    return place;
}

static struct record *new_record(uint64_t id, const struct launch *launch)
{
    const struct kernel *kernel = launch->kernel;
    struct record *record = allocate_zeroed(sizeof *record + MOST_COMPARED_ARGUMENTS * sizeof *record->first);
    const struct pause_limits *limits = pause_limits();
    record->id = record->offered_id = id;
    if (limits->longest_ns)
        record->next = (struct next_offer){FIRST_TIMED, FIRST_OFFER_NS};
    else if (!(record->offered_id = listed_id(limits->launches, launch)))
        record->next.count = UINT64_MAX;
    for (cl_uint i = 0; i < kernel->argument_count && i < MOST_COMPARED_ARGUMENTS; i++)
        record->first[i] = hash_of_scalar(&kernel->arguments[i]);
    map_set(&by_id, id, *free_place() = record);
    return record;
}

static void note_scalars(struct record *record, const struct kernel *kernel)
{
    for (cl_uint i = 0; i < kernel->argument_count && i < MOST_COMPARED_ARGUMENTS; i++)
        if (record->first[i] != hash_of_scalar(&kernel->arguments[i]))
            record->counts.varying |= (uint64_t)1 << i;
}

uint64_t offer_launch(const struct launch *launch)
{
    struct program *program = launch->kernel->program;
    cl_device_id device = launch->device->handle;
    program_key identity = program_keys(program, device, false).all[0] ?: program_keys(program, device, true).all[0];
    uint64_t id = launch_id(launch, identity);
    pthread_mutex_lock(&lock);
    struct record *record = map_get(&by_id, id) ?: new_record(id, launch);
    note_scalars(record, launch->kernel);
    struct offer offer = {launch, identity, record->offered_id, record->counts, total_ns, record->next};
    record->counts.count++;
    pthread_mutex_unlock(&lock);

    bool is_due = offer.counts.count >= offer.next.count && offer.counts.time_ns >= offer.next.time_ns;
    if (!is_in_callback() && (is_due ? pause_at(&offer) : (wait_for_other_pause(), false))) {
        pthread_mutex_lock(&lock);
        if ((record = map_get(&by_id, id)))
            record->next = offer.next;
        pthread_mutex_unlock(&lock);
    }
    bool is_sample = offer.counts.count < FIRST_TIMED || offer.counts.count % LAUNCHES_PER_SAMPLE == 0;
    return pause_limits()->longest_ns && is_sample ? id : 0;
}

static void add_time(const struct timing *timing)
{
    pthread_mutex_lock(&lock);
    struct record *record = map_get(&by_id, timing->id);
    uint64_t time_ns = timing->duration_ns * (record && record->counts.count > LAUNCHES_PER_SAMPLE ? LAUNCHES_PER_SAMPLE : 1);
    total_ns += time_ns;
    if (record)
        record->counts.time_ns += time_ns;
    pthread_mutex_unlock(&lock);
}

void time_offered_launch(const struct timer *timer, cl_event event, uint64_t id)
{
    time_launch(timer, event, add_time, id, 0);
    collect_timings();
}
