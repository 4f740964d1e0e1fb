#include "table.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#include "../../../table/identity.h"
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
    if (!body++ || sscanf(text, "lws-tuner layer table 2 %8x", &stored_crc) != 1)
        return NULL;
    return crc32(body, size - (body - text)) == stored_crc ? body : NULL;
}

static char *next_field(char **line) { return *line ? strsep(line, "\t") : ""; }

static long long next_number(char **line) { return strtoll(next_field(line), NULL, 10); }

/* Reads a list such as `8,4` and returns its length. The driver's default size is an empty list. */
static size_t parse_numbers(char *text, size_t *numbers, size_t most)
{
    size_t count = 0;
    while (count < most && text && *text)
        numbers[count++] = strtoull(strsep(&text, ","), NULL, 10);
    return count;
}

static cl_uint next_size(char **line, size_t size[static 3]) { return parse_numbers(next_field(line), size, 3); }

static size_t *next_list(char **line, size_t *count)
{
    char *text = next_field(line);
    size_t *numbers = *text ? allocate_zeroed(strlen(text) * sizeof *numbers) : NULL;
    *count = parse_numbers(text, numbers, SIZE_MAX);
    return numbers;
}

static lwstune_device parse_device(char *line)
{
    lwstune_device device = {.name = next_field(&line)};
    device.vendor = next_field(&line);
    device.compute_units = next_number(&line);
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

/* The device's capabilities; 0 if it has none, or its library cannot set a modifier. */
static cl_bitfield scheduling_controls(cl_device_id device)
{
    cl_bitfield controls = 0;
    bool is_told = driver.clSetKernelExecInfo && QUERY(clGetDeviceInfo, device, LWSTUNE_SCHEDULING_CONTROLS, controls);
    return is_told ? controls : 0;
}

/* Reads `2:80070000`: an argument's place, and its bytes. */
static void add_scalar(lwstune_guards *guards, char *text)
{
    size_t place = strtoull(strsep(&text, ":"), NULL, 10), size = strlen(text ?: "") / 2;
    char *bytes = allocate_zeroed(size);
    for (size_t i = 0; i < size; i++)
        sscanf(text + 2 * i, "%2hhx", (unsigned char *)bytes + i);
    lwstune_scalar *scalars = checked(realloc((void *)guards->scalars, ++guards->scalar_count * sizeof *scalars));
    scalars[guards->scalar_count - 1] = (lwstune_scalar){place, size, bytes};
    guards->scalars = scalars;
}

/* Returns the number of axes. */
static cl_uint parse_guards(lwstune_guards *guards, char *line)
{
    cl_uint axes = next_size(&line, guards->least);
    next_size(&line, guards->greatest);
    next_size(&line, guards->given_sizes[0]);
    next_size(&line, guards->given_sizes[1]);
    guards->no_given_size = next_number(&line);
    guards->any_given_size = next_number(&line);
    bool has_driver = next_number(&line);
    const char *version = next_field(&line);
    guards->driver = has_driver ? format("%s", version) : NULL;
    guards->has_offset = next_number(&line);
    next_size(&line, guards->offset);
    guards->local_bytes = next_list(&line, &guards->local_count);
    while (line && *line)
        add_scalar(guards, strsep(&line, ","));
    return axes;
}

/* `kernel_hash` gets the hash of its program's key and its kernel's name. */
static struct action *add_action(struct table *table, char *line, uint64_t *kernel_hash)
{
    program_key key = strtoull(next_field(&line), NULL, 16);
    uint64_t name_hash = hash_text(0, next_field(&line));
    struct action *action = allocate_zeroed(sizeof *action);
    lwstune_entry *fields = &action->fields;
    action->id = strtoull(next_field(&line), NULL, 16);
    action->entry_has_rewrite = next_number(&line);
    fields->measured = true;
    fields->is_for_range = next_number(&line);
    next_size(&line, fields->lws);
    fields->pad = next_number(&line);
    fields->wbsm = next_number(&line);
    fields->wbsm_unit = next_number(&line);
    fields->work_dim = parse_guards(&fields->guards, line);
    /* Launches then need not know whether the device takes it. */
    if (fields->wbsm)
        fields->wbsm = lwstune_modifier_for_(fields, scheduling_controls(table->device->handle));
    table->has_modifiers |= fields->wbsm != 0;

    *kernel_hash = hash_number(name_hash, key);
    map_set(&table->kernels, name_hash, action);
    map_set(&table->kernels, *kernel_hash, action);
    uint64_t bucket = bucket_of(name_hash, fields->work_dim, fields->guards.least, key);
    action->next =
        fields->is_for_range ? map_set(&table->ranges, *kernel_hash, action) : map_set(&table->actions, bucket, action);
    return action;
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

static void add_rewrite(struct table *table, struct action *action, uint64_t kernel_hash, char *line)
{
    struct rewrite *rewrite = action->rewrite = allocate_zeroed(sizeof *rewrite);
    rewrite->next = map_set(&table->rewrites, kernel_hash, rewrite);
    rewrite->driver_version = action->fields.guards.driver ?: "";
    next_size(&line, rewrite->global_size);
    next_size(&line, rewrite->lws);
    rewrite->parameters = format("%s", next_field(&line));
    rewrite->options = unescaped(next_field(&line));
    rewrite->digest = strtoull(next_field(&line), NULL, 16);
    SCOPED size_t *numbers = next_list(&line, &rewrite->string_count);
    rewrite->strings = allocate_zeroed(rewrite->string_count * sizeof *rewrite->strings);
    for (size_t i = 0; i < rewrite->string_count; i++)
        rewrite->strings[i] = map_get(&table->strings, numbers[i]) ?: "";
}

static void add_rows(struct table *table, char *rows)
{
    struct action *last = NULL;
    uint64_t kernel_hash = 0;
    for (char *line; (line = strsep(&rows, "\n"));) {
        const char *kind = next_field(&line);
        if (strcmp(kind, "action") == 0)
            last = add_action(table, line, &kernel_hash);
        else if (last && strcmp(kind, "rewrite") == 0)
            add_rewrite(table, last, kernel_hash, line);
        else if (strcmp(kind, "source") == 0)
            map_set(&table->strings, table->strings.count, unescaped(line ?: ""));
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
