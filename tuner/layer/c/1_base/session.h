/* What the environment asks for, and what is reported back. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum warning { TABLE_UNUSABLE, OTHER_DEVICE, OTHER_DRIVER, SIZE_REFUSED, CAPTURE_UNWRITABLE, REWRITE_REFUSED, NO_TIMES };

/* Shared through a file by all processes of a run, so that it outlives one that is killed.
   tuner/layer/session.py reads it. */
struct counters {
    _Atomic uint64_t hits, misses, processes, warnings_given;
    /* During a capture: the launches that the driver accepted, and the errno of a write that failed. */
    _Atomic uint64_t launches_seen, write_error;
    /* The hits that ran a rewritten kernel. */
    _Atomic uint64_t rewritten;
    /* The other hits that were changed, and the launches that a profile was offered. */
    _Atomic uint64_t changed, timed;
    /* The misses whose entry had lost to the original. */
    _Atomic uint64_t set_aside;
    /* Of what the program read back. `later_digests` sums those that came when the log was full. */
    _Atomic uint64_t digests_logged, later_digests, reads_lost, digest_ns;
};

extern struct session {
    const char *table_path, *capture_folder, *alias_folder, *source_folder, *binary_folder;
    /* `capture_run` tells the runs that add to one capture apart. */
    uint64_t capture_limit_bytes, capture_run;
    /* A capture passes over launches outside these numbers, or these times of `now_ns`. */
    uint64_t window_start, window_end;
    bool window_counts_launches, stores_every_shape;
    const char *profile_path, *miss_path, *digest_path, *padding_path;
    /* The program reads nothing back, so the buffers of these launches are digested instead: ",KERNEL:NUMBER,". */
    const char *last_launches;
    /* By `now_ns`, the latest that this process can have started. */
    uint64_t started_ns;
    /* A capture logs each launch's size to the first, or takes it from the second. */
    const char *size_log_path, *first_sizes_path;
    /* The ids of the launches whose data a capture stores, or NULL for all. */
    const char *launches_with_data;
    /* The name of the socket at which a tuner waits to work inside this program, or NULL. */
    const char *tuner_address;
    /* No launch is changed. Or, with `paired_launches`, only every other block of that many is. */
    bool is_dry_run;
    uint64_t paired_launches;
    /* For a capture or a tuner, all is kept that it takes to make a launch again. */
    bool describes_launches;
    /* A profile or a tuner needs the launches' times. */
    bool times_launches;
    /* The command already knows that the driver's event times are useless. */
    bool uses_host_clock;
    /* The binary folder also keeps the program's own builds, for its next run. */
    bool reuses_builds;
    /* No `lwstune` reads the counters, and the user asked to see them. */
    bool wants_report;
    struct counters *counters;
} session;

/* Reads the environment. Call it once, before any hook runs. */
void start_session(void);

void warn_once(enum warning warning, const char *pattern, ...) __attribute__((format(printf, 2, 3)));

/* For a write to the capture folder: reports a failure, and returns `success`. Leaves errno as it is. */
bool check_write(bool success);
