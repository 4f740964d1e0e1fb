#include "store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "../1_base/hash.h"
#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"

enum { FIRST_INPUT_SETS = 3, MAX_INPUT_SETS = 6, MAX_LAYERS = 64 };

/* Holds a launch once it needs no more inputs, and until then each of its slots that has been seen. */
static struct map done;
static pthread_mutex_t done_lock = PTHREAD_MUTEX_INITIALIZER;

static void mark_done(uint64_t key)
{
    pthread_mutex_lock(&done_lock);
    map_set(&done, key, &done);
    pthread_mutex_unlock(&done_lock);
}

bool is_done(struct slot slot)
{
    pthread_mutex_lock(&done_lock);
    bool found = map_get(&done, slot.launch) || map_get(&done, hash_number(slot.launch, slot.scalars));
    pthread_mutex_unlock(&done_lock);
    return found;
}

static const char *reason_for(int cause)
{
    if (cause == ENOSPC || cause == EDQUOT)
        return SKIP_DISK_FULL;
    return cause == EFBIG ? SKIP_FILE_SIZE_LIMIT : SKIP_UNWRITABLE;
}

static char *launch_path(uint64_t launch, const char *name)
{
    return format("%s/launches/%016" PRIx64 "/%s", session.capture_folder, launch, name);
}

static char *slot_path(struct slot slot)
{
    SCOPED char *name = format("inputs-%016" PRIx64 "-%016" PRIx64 ".json", session.capture_run, slot.scalars);
    return launch_path(slot.launch, name);
}

static char *blob_path(const struct blob *blob)
{
    return format("%s/data/%s", session.capture_folder, blob->name);
}

static bool exists(const char *path) { return access(path, F_OK) == 0; }

static void append(const char *path, const char *text) { check_write(append_to_file(path, text, strlen(text))); }

/* The file that holds the number of bytes stored is also the folder's lock. Negative on failure. */
static int lock_folder(void)
{
    SCOPED char *path = format("%s/bytes-used", session.capture_folder);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    while (check_write(file >= 0) && flock(file, LOCK_EX) != 0 && errno == EINTR)
        continue;
    return file;
}

static void unlock_folder(int lock)
{
    /* Closing alone would leave the lock with any child forked meanwhile. */
    flock(lock, LOCK_UN);
    close(lock);
}

static uint64_t bytes_used(int lock)
{
    char text[32] = "";
    return pread(lock, text, sizeof text - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0;
}

static void add_bytes_used(int lock, uint64_t bytes)
{
    SCOPED char *text = format("%" PRIu64 "\n", bytes_used(lock) + bytes);
    check_write(lseek(lock, 0, SEEK_SET) == 0 && write_all(lock, text, strlen(text)));
}

static size_t count_input_sets(uint64_t launch)
{
    SCOPED char *folder = launch_path(launch, ""),
                *pattern = format("inputs-%016" PRIx64 "-*.json", session.capture_run);
    size_t count = 0;
    DIR *listing = opendir(folder);
    for (struct dirent *item; listing && (item = readdir(listing));)
        count += fnmatch(pattern, item->d_name, 0) == 0;
    if (listing)
        closedir(listing);
    return count;
}

/* An empty file, which even a full disk is likely to take. */
static void note_skip(uint64_t launch, const char *reason)
{
    SCOPED char *name = format("skipped-%016" PRIx64 "-%s", session.capture_run, reason),
                *path = launch_path(launch, name);
    append(path, "");
}

static bool record_launch(uint64_t launch, const char *json)
{
    SCOPED char *folder = launch_path(launch, ""), *path = launch_path(launch, "launch.json");
    return exists(path) ||
           check_write((mkdir(folder, 0700) == 0 || errno == EEXIST) && write_file(path, json, strlen(json)));
}

bool claim_slot(struct slot slot, const char *launch_json, bool is_frequent)
{
    /* Where every shape is wanted, so is each of a network's layers that differ only in their scalars. */
    size_t most = session.stores_every_shape ? MAX_LAYERS : is_frequent ? MAX_INPUT_SETS : FIRST_INPUT_SETS;
    SCOPED char *inputs = slot_path(slot);
    int lock = lock_folder();
    if (lock < 0)
        return false;
    bool recorded = record_launch(slot.launch, launch_json), is_new = !exists(inputs);
    bool one_too_many = recorded && is_new && count_input_sets(slot.launch) >= most;
    if (one_too_many)
        note_skip(slot.launch, SKIP_MORE_SCALARS);
    bool claimed = recorded && is_new && !one_too_many && check_write(write_file(inputs, "", 0));
    unlock_folder(lock);
    mark_done(recorded && !one_too_many ? hash_number(slot.launch, slot.scalars) : slot.launch);
    return claimed;
}

void skip_slot(struct slot slot, const char *launch_json, const char *reason)
{
    if (record_launch(slot.launch, launch_json))
        note_skip(slot.launch, reason);
    mark_done(hash_number(slot.launch, slot.scalars));
}

struct blob *name_blob(struct blob *blob)
{
    if (blob->data)
        snprintf(blob->name, sizeof blob->name, "%016" PRIx64 "-%zu", hash_bytes(0, blob->data, blob->size), blob->size);
    else
        snprintf(blob->name, sizeof blob->name, "unread-%zu", blob->size);
    return blob;
}

static uint64_t bytes_not_yet_stored(struct blob *const *blobs, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        SCOPED char *path = blob_path(blobs[i]);
        bool known = exists(path);
        for (size_t earlier = 0; earlier < i; earlier++)
            known |= strcmp(blobs[earlier]->name, blobs[i]->name) == 0;
        bytes += known ? 0 : blobs[i]->size;
    }
    return bytes;
}

static bool write_counted(int lock, const char *path, const void *data, size_t size)
{
    if (!check_write(write_file(path, data, size)))
        return false;
    add_bytes_used(lock, size);
    return true;
}

static bool write_blobs(int lock, struct blob *const *blobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        SCOPED char *path = blob_path(blobs[i]);
        if (!exists(path) && !write_counted(lock, path, blobs[i]->data, blobs[i]->size))
            return false;
    }
    return true;
}

const char *fill_slot(struct slot slot, const char *json_fields, struct blob *const *blobs, size_t blob_count)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    SCOPED char *path = slot_path(slot), *json = format("{\"time_ns\": %lld, %s}\n",
                                                        now.tv_sec * 1000000000LL + now.tv_nsec, json_fields);
    int lock = lock_folder();
    if (lock < 0)
        return SKIP_UNWRITABLE;
    const char *skip_reason = NULL;
    if (bytes_used(lock) + strlen(json) + bytes_not_yet_stored(blobs, blob_count) > session.capture_limit_bytes)
        skip_reason = SKIP_OVER_LIMIT;
    else if (!write_blobs(lock, blobs, blob_count) || !write_counted(lock, path, json, strlen(json)))
        skip_reason = reason_for(errno);
    unlock_folder(lock);
    return skip_reason;
}

void abandon_slot(struct slot slot, const char *reason)
{
    SCOPED char *inputs = slot_path(slot);
    mark_done(slot.launch);
    remove(inputs);
    note_skip(slot.launch, reason);
}

/* A byte a launch: appending needs no lock, and no step at exit that a signal could prevent. */
void count_launch(uint64_t launch)
{
    SCOPED char *path = launch_path(launch, "count");
    append(path, ".");
}

void store_varying(uint64_t launch, size_t index)
{
    SCOPED char *name = format("varies-%zu", index), *path = launch_path(launch, name);
    append(path, "");
}
