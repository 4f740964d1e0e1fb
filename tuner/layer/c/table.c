#include "table.h"

#include <errno.h>
#include <stdio.h>

#include "session.h"
#include "support.h"

static uint32_t crc32(const char *data, size_t size)
{
    uint32_t steps[256], crc = UINT32_MAX;
    for (uint32_t byte = 0; byte < 256; byte++) {
        steps[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            steps[byte] = steps[byte] >> 1 ^ (steps[byte] & 1 ? 0xedb88320 : 0);
    }
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ steps[(unsigned char)(crc ^ data[i])];
    return ~crc;
}

/* What follows the heading, or NULL unless the file is whole and of this version. */
static char *checked_body(char *text, size_t size)
{
    unsigned stored_crc;
    char *body = strchr(text, '\n');
    if (!body++ || sscanf(text, "lws-tuner layer table 1 %8x", &stored_crc) != 1)
        return NULL;
    return crc32(body, size - (body - text)) == stored_crc ? body : NULL;
}

static char *next_field(char **line) { return *line ? strsep(line, "\t") : ""; }

/* Reads `8x4` and returns the number of axes, which is zero for `default`. */
static cl_uint parse_size(char *text, size_t size[static 3])
{
    cl_uint axes = 0;
    while (axes < 3 && (size[axes] = strtoull(text, &text, 10))) {
        axes++;
        text += *text == 'x';
    }
    return axes;
}

static bool is_this_device(const struct device *device, char *line)
{
    return strcmp(next_field(&line), device->name) == 0 && strcmp(next_field(&line), device->vendor) == 0 &&
           strtoul(next_field(&line), NULL, 10) == device->compute_units &&
           strstr(device->version, next_field(&line));
}

/* After the driver's version may come a release, which Arm's driver gives in the device's version. */
static void check_driver(const struct device *device, const char *tuned_with)
{
    size_t length = strlen(device->driver_version);
    if (strncmp(tuned_with, device->driver_version, length) == 0) {
        const char *rest = tuned_with + length;
        if (!*rest || (*rest == ' ' && strstr(device->version, rest + 1)))
            return;
    }
    say_once(OTHER_DRIVER,
             "the table is stale: it was tuned with driver %s, and this is %s. Its sizes are still used; "
             "capture and tune again to renew them",
             tuned_with, device->driver_version);
}

static void add_entry(struct device *device, char *line)
{
    program_key key = strtoull(next_field(&line), NULL, 16);
    uint64_t name_hash = hash_text(0, next_field(&line));
    size_t global_size[3] = {0}, given_size[3] = {0};
    cl_uint axes = parse_size(next_field(&line), global_size);
    parse_size(next_field(&line), given_size);

    struct entry *entry = allocate_zeroed(sizeof *entry);
    parse_size(next_field(&line), entry->local_size);
    entry->divides = true;
    for (cl_uint axis = 0; axis < axes; axis++)
        entry->divides &= !entry->local_size[axis] || global_size[axis] % entry->local_size[axis] == 0;

    uint64_t hash = hash_sizes(name_hash, axes, global_size, given_size);
    while (line)
        hash = hash_number(hash, strtoull(next_field(&line), NULL, 10));
    free(map_set(&device->entries, hash_number(hash, key), entry));
}

void load_entries(struct device *device)
{
    size_t size;
    SCOPED char *text = read_file(session.table_path, &size);
    char *body = text ? checked_body(text, size) : NULL;
    if (!body) {
        say_once(TABLE_UNUSABLE, "cannot use table %s: %s. No launch is changed", session.table_path,
                 text ? "it is damaged, or was not written by `lwstune deploy` with this library"
                      : strerror(errno));
        return;
    }
    const char *other_device = NULL;
    bool ours = false;
    for (char *line; (line = strsep(&body, "\n"));) {
        const char *kind = next_field(&line);
        if (!line)
            continue;
        if (strcmp(kind, "device") == 0 && !(ours = is_this_device(device, line)))
            other_device = line;
        else if (ours && strcmp(kind, "driver") == 0)
            check_driver(device, line);
        else if (ours && strcmp(kind, "needs") == 0)
            device->needs_binaries = true;
        else if (ours && strcmp(kind, "launch") == 0)
            add_entry(device, line);
    }
    if (other_device && !device->entries.count)
        say_once(OTHER_DEVICE,
                 "the table is for another device (%s), not for %s with %u compute units. "
                 "No launch on it is changed",
                 other_device, device->name, device->compute_units);
}

static struct entry *look_up(const struct launch *launch, uint64_t hash, bool with_binaries)
{
    struct keys keys = program_keys(launch->kernel->program, with_binaries);
    struct entry *entry = NULL;
    for (size_t i = 0; i < keys.count && !entry; i++)
        entry = map_get(&launch->device->entries, hash_number(hash, keys.all[i]));
    return entry;
}

struct entry *find_entry(const struct launch *launch)
{
    if (!launch->device->entries.count || why_left_alone(launch->kernel))
        return NULL;
    uint64_t hash = hash_launch(launch);
    struct entry *entry = look_up(launch, hash, false);
    return !entry && launch->device->needs_binaries ? look_up(launch, hash, true) : entry;
}
