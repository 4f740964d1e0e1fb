#include "table.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#include "../1_base/session.h"
#include "../1_base/support.h"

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

static lwstune_device parse_device(char *line)
{
    lwstune_device device = {.name = next_field(&line)};
    device.vendor = next_field(&line);
    device.compute_units = strtoul(next_field(&line), NULL, 10);
    device.hardware = next_field(&line);
    device.other_names = next_field(&line);
    return device;
}

/* After the driver's version may come a release, which Arm's driver gives in the device's version. */
static void check_driver(struct table *table, const char *tuned_with)
{
    const struct device *device = table->device;
    size_t length = strlen(device->driver_version);
    if (strncmp(tuned_with, device->driver_version, length) == 0) {
        const char *rest = tuned_with + length;
        if (!*rest || (*rest == ' ' && strstr(device->version, rest + 1))) {
            table->driver_in_table = format("%s", tuned_with);
            return;
        }
    }
    table->has_other_driver = true;
    warn_once(OTHER_DRIVER,
              "the table is stale: it was tuned with driver %s, and this is %s. Sizes whose proof holds for any "
              "driver are still used; capture and tune again to renew them",
              tuned_with, device->driver_version);
}

static struct entry *add_entry(struct table *table, char *line)
{
    program_key key = strtoull(next_field(&line), NULL, 16);
    uint64_t name_hash = hash_text(0, next_field(&line));
    struct entry *entry = allocate_zeroed(sizeof *entry);
    lwstune_entry *fields = &entry->fields;
    entry->kernel_hash = hash_number(name_hash, key);
    map_set(&table->kernels, name_hash, entry);
    if (!map_get(&table->kernels, entry->kernel_hash))
        map_set(&table->kernels, entry->kernel_hash, entry);
    fields->measured = fields->captured = true;
    fields->work_dim = parse_size(next_field(&line), fields->global_size);
    parse_size(next_field(&line), fields->baseline_lws);
    parse_size(next_field(&line), fields->lws);
    size_t *local_bytes = line ? allocate_zeroed(strlen(line) * sizeof *local_bytes) : NULL;
    for (fields->local_bytes = local_bytes; line;)
        local_bytes[fields->local_count++] = strtoull(next_field(&line), NULL, 10);
    entry->next = map_set(&table->entries, bucket_of(name_hash, fields->work_dim, fields->global_size, key), entry);
    return entry;
}

static void add_shapes(struct table *table, struct entry *entry, char *line)
{
    parse_size(next_field(&line), entry->least);
    parse_size(next_field(&line), entry->greatest);
    map_set(&table->kernels, entry->kernel_hash, entry);
}

/* The device's capabilities; 0 if it has none, or its library cannot set a modifier. */
static cl_bitfield scheduling_controls(cl_device_id device)
{
    cl_bitfield controls = 0;
    bool is_told = driver.clSetKernelExecInfo && QUERY(clGetDeviceInfo, device, LWSTUNE_SCHEDULING_CONTROLS, controls);
    return is_told ? controls : 0;
}

/* Launches then need not know whether the device takes it. */
static void add_modifier(struct table *table, lwstune_entry *entry, char *line)
{
    entry->wbsm = strtol(next_field(&line), NULL, 10);
    entry->wbsm_unit = strtoul(next_field(&line), NULL, 10);
    entry->wbsm = lwstune_modifier_for_(entry, scheduling_controls(table->device->handle));
    table->has_modifiers |= entry->wbsm != 0;
}

static void add_padding(lwstune_entry *entry, char *line)
{
    entry->pad = true;
    for (cl_uint axis = 0; line && axis < 3; axis++)
        entry->global_offset[axis] = strtoull(next_field(&line), NULL, 10);
}

static void add_scalar(lwstune_entry *entry, char *line)
{
    size_t place = strtoull(next_field(&line), NULL, 10), size = strlen(line ? line : "") / 2;
    char *bytes = allocate_zeroed(size);
    for (size_t i = 0; i < size; i++)
        sscanf(line + 2 * i, "%2hhx", (unsigned char *)bytes + i);
    lwstune_scalar *scalars = checked(realloc((void *)entry->scalars, ++entry->scalar_count * sizeof *scalars));
    scalars[entry->scalar_count - 1] = (lwstune_scalar){place, size, bytes};
    entry->scalars = scalars;
}

/* A field that may hold any text has escapes for tabs, line breaks and backslashes. */
static char *unescaped(const char *field)
{
    char *text = format("%s", field), *end = text;
    for (; *field; field++)
        *end++ = *field != '\\' || !field[1] ? *field : *++field == 'n' ? '\n' : *field == 't' ? '\t' : *field;
    *end = '\0';
    return text;
}

/* The line ends in the numbers of its source strings. */
static void add_rewrite(struct table *table, struct entry *entry, char *line)
{
    const struct map *strings = &table->strings;
    struct rewrite *rewrite = entry->rewrite = allocate_zeroed(sizeof *rewrite);
    rewrite->next = map_set(&table->rewrites, entry->kernel_hash, rewrite);
    parse_size(next_field(&line), rewrite->global_size);
    parse_size(next_field(&line), rewrite->lws);
    rewrite->parameters = format("%s", next_field(&line));
    rewrite->zero_offset = *next_field(&line) == '1';
    rewrite->driver_version = format("%s", next_field(&line));
    rewrite->options = unescaped(next_field(&line));
    rewrite->digest = strtoull(next_field(&line), NULL, 16);
    rewrite->strings = allocate_zeroed((line ? strlen(line) : 0) * sizeof *rewrite->strings);
    while (line)
        rewrite->strings[rewrite->string_count++] = map_get(strings, strtoull(next_field(&line), NULL, 10)) ?: "";
}

static void add_rows(struct table *table, char *rows)
{
    struct entry *last = NULL;
    for (char *line; (line = strsep(&rows, "\n"));) {
        const char *kind = next_field(&line);
        if (strcmp(kind, "launch") == 0)
            last = add_entry(table, line);
        else if (last && strcmp(kind, "pad") == 0)
            add_padding(&last->fields, line);
        else if (last && strcmp(kind, "scalar") == 0)
            add_scalar(&last->fields, line);
        else if (last && strcmp(kind, "id") == 0)
            last->id = strtoull(next_field(&line), NULL, 16);
        else if (last && strcmp(kind, "any-given-size") == 0)
            last->fields.any_given_size = true;
        else if (last && strcmp(kind, "shapes") == 0)
            add_shapes(table, last, line);
        else if (strcmp(kind, "source") == 0)
            map_set(&table->strings, table->strings.count, unescaped(line ?: ""));
        else if (last && strcmp(kind, "rewrite") == 0)
            add_rewrite(table, last, line);
        else if (last && last->rewrite && strcmp(kind, "constant") == 0)
            add_scalar(&last->rewrite->assumed, line);
        else if (last && strcmp(kind, "batch-modifier") == 0)
            add_modifier(table, &last->fields, line);
        else if (last && last->rewrite && strcmp(kind, "rewrite-batch-modifier") == 0)
            add_modifier(table, &last->rewrite->assumed, line);
        else if (last && strcmp(kind, "only-driver") == 0)
            last->fields.only_driver = format("%s", next_field(&line));
        else if (line && strcmp(kind, "driver") == 0)
            check_driver(table, line);
        else if (strcmp(kind, "needs") == 0)
            table->needs_binaries = true;
    }
}

/* Cuts the text, which starts with a line break, into each device's line and its rows. */
static size_t split_sections(char *text, lwstune_device **devices, char ***rows)
{
    static const char mark[] = "\ndevice\t";
    size_t count = 0;
    for (const char *at = text; (at = strstr(at, mark)); at++)
        count++;
    *devices = allocate_zeroed((count + 1) * sizeof **devices);
    *rows = allocate_zeroed(count * sizeof **rows);
    char *section = strstr(text, mark);
    for (size_t i = 0; i < count; i++) {
        char *next = strstr(section + 1, mark);
        if (next)
            *next = '\0';
        (*rows)[i] = section + strlen(mark);
        (*devices)[i] = parse_device(strsep(&(*rows)[i], "\n"));
        section = next;
    }
    return count;
}

static void read_entries(struct table *table)
{
    const struct device *device = table->device;
    size_t size;
    SCOPED char *text = read_file(session.table_path, &size);
    char *body = text ? checked_body(text, size) : NULL;
    if (!body) {
        warn_once(TABLE_UNUSABLE, "cannot use table %s: %s. No launch is changed", session.table_path,
                  text ? "it is damaged, or was not written by `lwstune deploy` with this library"
                       : strerror(errno));
        return;
    }
    SCOPED lwstune_device *stored = NULL;
    SCOPED char **rows = NULL;
    size_t count = split_sections(body - 1, &stored, &rows);
    const lwstune_device *ours =
        lwstune_closest_(stored, device->name, device->vendor, device->compute_units, device->version);
    if (ours && lwstune_is_renamed_(ours, device->name))
        warn_once(OTHER_DRIVER,
                  "the table is stale: it was tuned when this device was called %s. Its sizes are still used; "
                  "capture and tune again to renew them",
                  ours->name);
    if (ours)
        add_rows(table, rows[ours - stored]);
    else if (count)
        warn_once(OTHER_DEVICE,
                  "the table is for another device (%s), not for %s with %u compute units. "
                  "No launch on it is changed",
                  stored->name, device->name, device->compute_units);
}

const struct table *load_table(struct device *device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!device->table) {
        struct table *table = copy_bytes(&(struct table){.device = device}, sizeof *table);
        if (session.table_path)
            read_entries(table);
        device->table = table;
    }
    pthread_mutex_unlock(&lock);
    return device->table;
}
