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

#include "hash.h"
#include "map.h"
#include "session.h"
#include "support.h"

enum { MAX_INPUT_SETS = 3 };

/* Holds a launch once it needs no more inputs, and until then each of its slots that has been seen. */
static struct map settled;
static pthread_mutex_t settled_lock = PTHREAD_MUTEX_INITIALIZER;

static void settle(uint64_t key)
{
    pthread_mutex_lock(&settled_lock);
    map_set(&settled, key, &settled);
    pthread_mutex_unlock(&settled_lock);
}

bool is_settled(struct slot slot)
{
    pthread_mutex_lock(&settled_lock);
    bool found = map_get(&settled, slot.launch) || map_get(&settled, hash_number(slot.launch, slot.scalars));
    pthread_mutex_unlock(&settled_lock);
    return found;
}

static bool written(bool success)
{
    if (!success)
        say_once(CAPTURE_UNWRITABLE, "cannot write to %s: %s. The capture is incomplete",
                 session.capture_folder, strerror(errno));
    return success;
}

static char *launch_path(uint64_t launch, const char *name)
{
    return format("%s/launches/%016" PRIx64 "/%s", session.capture_folder, launch, name);
}

static char *slot_path(struct slot slot)
{
    SCOPED char *name = format("inputs-%016" PRIx64 ".json", slot.scalars);
    return launch_path(slot.launch, name);
}

static char *blob_path(const struct blob *blob)
{
    return format("%s/data/%s", session.capture_folder, blob->name);
}

static bool exists(const char *path) { return access(path, F_OK) == 0; }

static void append(const char *path, const char *text)
{
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    written(file >= 0 && write(file, text, strlen(text)) >= 0);
    if (file >= 0)
        close(file);
}

/* The file that holds the number of bytes stored is also the folder's lock. Negative on failure. */
static int lock_folder(void)
{
    SCOPED char *path = format("%s/bytes-used", session.capture_folder);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    while (written(file >= 0) && flock(file, LOCK_EX) != 0 && errno == EINTR)
        continue;
    return file;
}

static void unlock_folder(int lock)
{
    /* Closing alone would leave the lock with any child forked meanwhile. */
    flock(lock, LOCK_UN);
    close(lock);
}

static bool reserve(int lock, uint64_t bytes)
{
    char text[32] = "";
    uint64_t total = bytes + (pread(lock, text, sizeof text - 1, 0) > 0 ? strtoull(text, NULL, 10) : 0);
    if (total > session.capture_limit_bytes)
        return false;
    written(pwrite(lock, text, sprintf(text, "%" PRIu64 "\n", total), 0) > 0);
    return true;
}

static size_t count_input_sets(const char *folder)
{
    size_t count = 0;
    DIR *listing = opendir(folder);
    for (struct dirent *item; listing && (item = readdir(listing));)
        count += fnmatch("inputs-*.json", item->d_name, 0) == 0;
    if (listing)
        closedir(listing);
    return count;
}

bool claim_slot(struct slot slot, const char *launch_json)
{
    SCOPED char *folder = launch_path(slot.launch, ""),
                *description = launch_path(slot.launch, "launch.json"), *inputs = slot_path(slot);
    int lock = lock_folder();
    if (lock < 0)
        return false;
    mkdir(folder, 0777);
    bool open = (exists(description) || written(write_file(description, launch_json, strlen(launch_json)))) &&
                count_input_sets(folder) < MAX_INPUT_SETS;
    bool claimed = open && !exists(inputs) && written(write_file(inputs, "", 0));
    unlock_folder(lock);
    settle(open ? hash_number(slot.launch, slot.scalars) : slot.launch);
    return claimed;
}

struct blob *name_blob(struct blob *blob)
{
    snprintf(blob->name, sizeof blob->name, "%016" PRIx64 "-%zu", hash_bytes(0, blob->data, blob->size),
             blob->size);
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

static bool write_blobs(struct blob *const *blobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        SCOPED char *path = blob_path(blobs[i]);
        if (!exists(path) && !write_file(path, blobs[i]->data, blobs[i]->size))
            return false;
    }
    return true;
}

const char *fill_slot(struct slot slot, const char *json_fields, struct blob *const *blobs, size_t blob_count)
{
    static const char unwritable[] = "its data could not be written";
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    SCOPED char *path = slot_path(slot), *json = format("{\"time_ns\": %lld, %s}\n",
                                                        now.tv_sec * 1000000000LL + now.tv_nsec, json_fields);
    int lock = lock_folder();
    if (lock < 0)
        return unwritable;
    const char *problem = NULL;
    if (!reserve(lock, strlen(json) + bytes_not_yet_stored(blobs, blob_count)))
        problem = OVER_LIMIT;
    else if (!written(write_blobs(blobs, blob_count) && write_file(path, json, strlen(json))))
        problem = unwritable;
    unlock_folder(lock);
    return problem;
}

void give_up_slot(struct slot slot, const char *reason)
{
    SCOPED char *inputs = slot_path(slot), *note = launch_path(slot.launch, "skipped");
    settle(slot.launch);
    int lock = lock_folder();
    if (lock < 0)
        return;
    remove(inputs);
    written(write_file(note, reason, strlen(reason)));
    unlock_folder(lock);
}

/* A byte a launch: appending needs no lock, and no step at exit that a signal could prevent. */
void count_launch(uint64_t launch)
{
    SCOPED char *path = launch_path(launch, "count");
    append(path, ".");
}

void store_program_key(program_key identity, program_key key)
{
    SCOPED char *path = format("%s/keys/%016" PRIx64 "-%016" PRIx64, session.capture_folder, identity, key);
    append(path, "");
}
