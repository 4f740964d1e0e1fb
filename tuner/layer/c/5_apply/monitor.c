#include "monitor.h"

#include <pthread.h>

#include "../1_base/support.h"
#include "../3_tracking/objects.h"
#include "../4_measure/profile.h"

/* Routine comparisons may cost 1/256 of the launches' time, early ones as much again, and samples 1/1024. That is
   0.9% in all. TIMING_NS is a generous price for an event and its queries. */
enum { COMPARISON_SHARE = 256, SAMPLE_SHARE = 1024, TIMING_NS = 5000, LEAST_INTERVAL = 128 };

/* Early comparisons may run up a debt of this many of the slower launch. */
enum { CREDIT_LAUNCHES = 4 };

/* The challenger scores 1 for a pair of launches that it wins, and 2 for one that it wins clearly. A loss costs
   twice as much, so that noise drives the score down. It takes over at WINNING_SCORE, and gives up below zero. */
enum { WINNING_SCORE = 8, MAX_PAIRS = 24 };
static const double CLEAR_RATIO = 1.5, LEAST_LOSS = 1.03;

/* A sample must be this far from the last times at least, to hint at other data. */
static const double LEAST_DEVIATION = 1.3;

/* Launches are told apart by their sizes, their offset and their first 62 arguments. */
enum { SIZES, OFFSET, FIRST_ARGUMENT, MAX_VALUES = 64 };

/* A record that has to make room before it has seen SETTLED_LAUNCHES shows that some value keeps changing. */
enum { MAX_RECORDS = 8, SETTLED_LAUNCHES = 256 };

/* So many launches in a row without a time show that the driver gives none. */
enum { MAX_FAILURES = 4 };

struct comparison {
    bool is_running, is_early;
    int score, pairs;
    /* The launches of the current pair that have been enqueued, and their times by arm. */
    int enqueued;
    double pair_ns[2];
    /* By arm. Other work on the device only ever adds time. */
    double least_ns[2];
    double cost_ns;
};

/* What is known of one set of arguments. */
struct record {
    uint64_t key, serial, last_use, launches;
    enum arm incumbent;
    /* By arm, from tuning until there are newer ones. */
    double time_ns[2];
    /* In launches. */
    int64_t until_sample, until_comparison;
    /* It is due for an early comparison. */
    bool is_suspect;
    bool last_sample_deviated;
    /* The times that have yet to come, and the launches since one last did. */
    unsigned awaited, launches_waited;
    unsigned pairs_so_far;
    struct comparison comparison;
    uint32_t values[MAX_VALUES];
};

struct monitor {
    pthread_mutex_t lock;
    struct action *action;
    struct device *device;
    /* A bit for each value that does not tell launches apart: a handle, or one that keeps changing. */
    uint64_t ignored;
    uint64_t launches, serials;
    double debt_ns;
    unsigned failures;
    struct record *records[MAX_RECORDS];
};

static enum arm other(enum arm arm) { return arm == TUNED ? ORIGINAL : TUNED; }
static double larger(double a, double b) { return a > b ? a : b; }
static double ratio_of(double a, double b) { return larger(a / b, b / a); }
static bool has_bit(uint64_t bits, size_t place) { return bits >> place & 1; }

bool can_monitor(const struct action *action, bool is_queue_timeable)
{
    return is_queue_timeable && action->may_alternate && !action->gets_no_times;
}

static uint64_t handles_among(const struct kernel *kernel)
{
    uint64_t handles = 0;
    for (cl_uint i = 0; i < kernel->argument_count && FIRST_ARGUMENT + i < MAX_VALUES; i++) {
        void *handle;
        memcpy(&handle, kernel->arguments[i].bytes, sizeof handle);
        if (kernel->arguments[i].size == sizeof handle && object_kind(handle) != NO_OBJECT)
            handles |= (uint64_t)1 << (FIRST_ARGUMENT + i);
    }
    return handles;
}

static struct monitor *monitor_of(struct action *action, const struct launch *launch)
{
    struct monitor *known = action->monitor;
    if (known)
        return known;
    struct monitor fields = {PTHREAD_MUTEX_INITIALIZER, action, launch->device, .ignored = handles_among(launch->kernel)};
    struct monitor *made = copy_bytes(&fields, sizeof fields);
    if (atomic_compare_exchange_strong(&action->monitor, &known, made))
        return made;
    free(made);
    return known;
}

/* Returns how many there are. */
static size_t hash_values(const struct launch *launch, uint32_t values[static MAX_VALUES])
{
    uint64_t offset = 0;
    for (cl_uint axis = 0; launch->global_offset && axis < launch->work_dim; axis++)
        offset = hash_number(offset, launch->global_offset[axis]);
    values[SIZES] = hash_sizes(0, launch->work_dim, launch->global_size, launch->local_size);
    values[OFFSET] = offset;
    size_t count = FIRST_ARGUMENT;
    for (cl_uint i = 0; i < launch->kernel->argument_count && count < MAX_VALUES; i++) {
        const struct argument *argument = &launch->kernel->arguments[i];
        uint64_t bytes;
        memcpy(&bytes, argument->bytes, sizeof bytes);
        bool is_long = argument->kind == ARG_SCALAR && argument->size > sizeof bytes;
        values[count++] = is_long ? hash_bytes(0, argument->value, argument->size) : hash_number(0, bytes);
    }
    return count;
}

/* The values are hashes already, and the zeros after the last count for nothing. */
static uint64_t key_of(const struct monitor *monitor, const uint32_t *values, size_t count)
{
    uint64_t key = 0;
    for (size_t place = 0; place < count; place++)
        if (!has_bit(monitor->ignored, place))
            key += (uint64_t)values[place] * (place + 1);
    return key;
}

static struct record *find_record(const struct monitor *monitor, uint64_t key)
{
    for (size_t i = 0; i < MAX_RECORDS; i++)
        if (monitor->records[i] && monitor->records[i]->key == key)
            return monitor->records[i];
    return NULL;
}

/* Every record is in use. */
static size_t distinct_values(const struct monitor *monitor, size_t place)
{
    size_t count = 0;
    for (size_t i = 0; i < MAX_RECORDS; i++) {
        size_t first = 0;
        while (monitor->records[first]->values[place] != monitor->records[i]->values[place])
            first++;
        count += first == i;
    }
    return count;
}

/* Records that then agree become one. */
static void ignore_most_varied_value(struct monitor *monitor)
{
    size_t most_varied = 0, most = 0;
    for (size_t place = 0; place < MAX_VALUES; place++) {
        size_t count = has_bit(monitor->ignored, place) ? 0 : distinct_values(monitor, place);
        if (count > most)
            most = count, most_varied = place;
    }
    monitor->ignored |= (uint64_t)1 << most_varied;
    struct record *records[MAX_RECORDS];
    memcpy(records, monitor->records, sizeof records);
    memset(monitor->records, 0, sizeof records);
    for (size_t i = 0; i < MAX_RECORDS; i++) {
        records[i]->key = key_of(monitor, records[i]->values, MAX_VALUES);
        if (find_record(monitor, records[i]->key))
            free(records[i]);
        else
            monitor->records[i] = records[i];
    }
}

/* An empty one, or else the one that was used least recently. */
static struct record **slot_to_fill(struct monitor *monitor)
{
    struct record **oldest = monitor->records;
    for (struct record **slot = monitor->records; *oldest && slot < monitor->records + MAX_RECORDS; slot++)
        if (!*slot || (*slot)->last_use < (*oldest)->last_use)
            oldest = slot;
    return oldest;
}

static double cost_of_pair(const double time_ns[static 2], enum arm incumbent)
{
    return larger(0, time_ns[other(incumbent)] - time_ns[incumbent]) + 2 * TIMING_NS;
}

/* The next comparison comes once the launches have paid for one of that cost. */
static void schedule(struct record *record, double cost_ns)
{
    record->until_comparison = larger(LEAST_INTERVAL, COMPARISON_SHARE * cost_ns / record->time_ns[record->incumbent]);
}

static struct record *record_for(struct monitor *monitor, const struct launch *launch)
{
    uint32_t values[MAX_VALUES];
    size_t count = hash_values(launch, values);
    struct record *record, **slot;
    for (;; ignore_most_varied_value(monitor)) {
        if ((record = find_record(monitor, key_of(monitor, values, count))))
            return record;
        if (!*(slot = slot_to_fill(monitor)) || (*slot)->launches >= SETTLED_LAUNCHES)
            break;
    }
    const struct action *action = monitor->action;
    free(*slot);
    *slot = record = allocate_zeroed(sizeof *record);
    memcpy(record->values, values, count * sizeof *values);
    memcpy(record->time_ns, action->time_ns, sizeof record->time_ns);
    record->key = key_of(monitor, values, count);
    record->serial = ++monitor->serials;
    record->incumbent = TUNED;
    record->is_suspect = action->fields.is_for_range || !addresses_as_tuned(action, launch->kernel);
    schedule(record, cost_of_pair(record->time_ns, TUNED));
    return record;
}

static void start_comparison_if_due(const struct monitor *monitor, struct record *record)
{
    double credit_ns = CREDIT_LAUNCHES * larger(record->time_ns[TUNED], record->time_ns[ORIGINAL]);
    bool is_routine = --record->until_comparison <= 0;
    if (!record->awaited && (is_routine || (record->is_suspect && monitor->debt_ns < credit_ns)))
        record->comparison = (struct comparison){.is_running = true, .is_early = !is_routine};
}

static struct turn next_turn(struct monitor *monitor, struct record *record)
{
    struct comparison *comparison = &record->comparison;
    struct turn turn = {record->incumbent, .monitor = monitor};
    record->launches++;
    record->last_use = ++monitor->launches;
    monitor->debt_ns = larger(0, monitor->debt_ns - record->time_ns[record->incumbent] / COMPARISON_SHARE);
    if (!comparison->is_running)
        start_comparison_if_due(monitor, record);
    if (comparison->is_running && comparison->enqueued < 2) {
        /* The Thue-Morse sequence says which goes first, so that work that comes in cycles favours neither. */
        if (comparison->enqueued++ != __builtin_parity(record->pairs_so_far))
            turn.arm = other(record->incumbent);
        turn.is_timed = true;
    } else if (record->awaited) {
        unsigned waited = ++record->launches_waited;
        turn.collects = !(waited & (waited - 1)) || waited % 1024 == 0;
    } else {
        turn.is_timed = --record->until_sample <= 0;
    }
    record->awaited += turn.is_timed;
    turn.is_set_aside = turn.arm == ORIGINAL && record->incumbent == ORIGINAL;
    turn.label = record->serial << 1 | turn.arm;
    return turn;
}

struct turn take_turn(const struct launch *launch, struct action *action)
{
    struct monitor *monitor = monitor_of(action, launch);
    pthread_mutex_lock(&monitor->lock);
    struct turn turn = next_turn(monitor, record_for(monitor, launch));
    pthread_mutex_unlock(&monitor->lock);
    return turn;
}

/* Other data shows in the incumbent's own time, which costs nearly nothing to watch. A deviation matters once it is
   halfway, as a ratio, to the gap between the arms. A single one may be a cold cache or another process. */
static void add_sample(struct record *record, double time_ns)
{
    double ratio = ratio_of(time_ns, record->time_ns[record->incumbent]);
    bool deviates =
        ratio > LEAST_DEVIATION && ratio * ratio > ratio_of(record->time_ns[TUNED], record->time_ns[ORIGINAL]);
    if (deviates && record->last_sample_deviated) {
        record->is_suspect = true;
        record->time_ns[record->incumbent] = time_ns;
    }
    record->last_sample_deviated = deviates && !record->last_sample_deviated;
    record->until_sample = record->last_sample_deviated ? 0 : SAMPLE_SHARE * TIMING_NS / time_ns;
}

static int score_of(const double time_ns[static 2], enum arm incumbent)
{
    double gain = time_ns[incumbent] / time_ns[other(incumbent)];
    bool action_loses = time_ns[TUNED] > LEAST_LOSS * time_ns[ORIGINAL];
    int weight = ratio_of(gain, 1) >= CLEAR_RATIO ? 2 : 1;
    return action_loses == (incumbent == TUNED) ? weight : -2 * weight;
}

static void end_comparison(struct record *record)
{
    const struct comparison *comparison = &record->comparison;
    if (comparison->pairs)
        memcpy(record->time_ns, comparison->least_ns, sizeof record->time_ns);
    if (comparison->score >= WINNING_SCORE && score_of(comparison->least_ns, record->incumbent) > 0)
        record->incumbent = other(record->incumbent);
    schedule(record, larger(comparison->cost_ns, cost_of_pair(record->time_ns, record->incumbent)));
    record->is_suspect = record->last_sample_deviated = record->comparison.is_running = false;
}

static void add_pair(struct monitor *monitor, struct record *record)
{
    struct comparison *comparison = &record->comparison;
    if (!comparison->pair_ns[TUNED] || !comparison->pair_ns[ORIGINAL]) {
        end_comparison(record);
        return;
    }
    for (enum arm arm = TUNED; arm <= ORIGINAL; arm++)
        if (!comparison->pairs || comparison->pair_ns[arm] < comparison->least_ns[arm])
            comparison->least_ns[arm] = comparison->pair_ns[arm];
    double cost_ns = cost_of_pair(comparison->pair_ns, record->incumbent);
    comparison->cost_ns += cost_ns;
    monitor->debt_ns += comparison->is_early ? cost_ns : 0;
    comparison->score += score_of(comparison->pair_ns, record->incumbent);
    comparison->enqueued = 0;
    record->pairs_so_far++;
    /* The challenger's first launch may be cold, so where there is cause for doubt it gets a second. */
    if (!comparison->pairs++ && record->is_suspect && comparison->score < 0)
        comparison->score = 0;
    if (comparison->score < 0 || comparison->score >= WINNING_SCORE || comparison->pairs == MAX_PAIRS)
        end_comparison(record);
}

/* Call with the lock held. The time is 0 if there is none, and the record may have made room meanwhile. */
static void add_time(struct monitor *monitor, uint64_t label, double time_ns)
{
    for (size_t i = 0; i < MAX_RECORDS; i++) {
        struct record *record = monitor->records[i];
        if (!record || record->serial != label >> 1)
            continue;
        record->awaited--;
        record->launches_waited = 0;
        if (record->comparison.is_running) {
            record->comparison.pair_ns[label & 1] = time_ns;
            if (record->comparison.enqueued == 2 && !record->awaited)
                add_pair(monitor, record);
        } else if (time_ns) {
            add_sample(record, time_ns);
        }
    }
}

static void on_timing(const struct timing *timing)
{
    struct monitor *monitor = (struct monitor *)(uintptr_t)timing->id;
    pthread_mutex_lock(&monitor->lock);
    monitor->failures = timing->duration_ns ? 0 : monitor->failures + 1;
    if (monitor->failures == MAX_FAILURES)
        monitor->action->gets_no_times = true;
    add_time(monitor, timing->detail, timing->duration_ns);
    pthread_mutex_unlock(&monitor->lock);
}

void end_turn(const struct turn *turn, cl_event event)
{
    if (event) {
        /* Single launches on the host's clock are too rough to compare. */
        struct timer timer = {.device = turn->monitor->device};
        time_launch(&timer, event, on_timing, (uintptr_t)turn->monitor, turn->label);
    } else if (turn->is_timed) {
        pthread_mutex_lock(&turn->monitor->lock);
        add_time(turn->monitor, turn->label, 0);
        pthread_mutex_unlock(&turn->monitor->lock);
    } else if (turn->collects) {
        collect_timings();
    }
}
