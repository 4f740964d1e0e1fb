#include "table.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#include "../../../table/identity.h"
#include "../1_base/session.h"
#include "../1_base/support.h"

/* Guards the maps of every table. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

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
    if (!body++ || sscanf(text, "lws-tuner layer table 3 %8x", &stored_crc) != 1)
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
            if (!table->driver_in_table || strcmp(table->driver_in_table, tuned_with) != 0)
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

/* Reads a list such as `2:80070000,3:01`: each argument's place, and its bytes. */
static const lwstune_scalar *next_scalars(char **line, size_t *count)
{
    lwstune_scalar *scalars = NULL;
    for (char *list = next_field(line); list && *list;) {
        char *text = strsep(&list, ",");
        size_t place = strtoull(strsep(&text, ":"), NULL, 10), size = strlen(text ?: "") / 2;
        char *bytes = allocate_zeroed(size);
        for (size_t i = 0; i < size; i++)
            sscanf(text + 2 * i, "%2hhx", (unsigned char *)bytes + i);
        scalars = checked(realloc(scalars, ++*count * sizeof *scalars));
        scalars[*count - 1] = (lwstune_scalar){place, size, bytes};
    }
    return scalars;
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
    guards->scalars = next_scalars(&line, &guards->scalar_count);
    return axes;
}

static struct map *lists_for(struct table *table, const struct action *action)
{
    return action->fields.is_for_range ? &table->ranges : &table->actions;
}

static void link_after(struct table *table, const struct action *member, struct action *before, struct action *next)
{
    if (before)
        before->next = next;
    else
        map_set(lists_for(table, member), member->key, next);
}

/* It goes ahead of those of its own rank. */
static void insert(struct table *table, struct action *action)
{
    struct action *before = NULL, *next = map_get(lists_for(table, action), action->key);
    for (; next && next->rank < action->rank; next = next->next)
        before = next;
    action->next = next;
    link_after(table, action, before, action);
    action->sibling = map_set(&table->entries, action->id, action);
    table->has_entries = true;
}

static void remove_entry(struct table *table, uint64_t id)
{
    for (struct action *action = map_set(&table->entries, id, NULL); action; action = action->sibling) {
        struct action *before = NULL;
        for (struct action *each = map_get(lists_for(table, action), action->key); each != action; each = each->next)
            before = each;
        link_after(table, action, before, action->next);
    }
}

/* It is in no list yet. */
static struct action *parse_action(struct table *table, char *line)
{
    program_key key = strtoull(next_field(&line), NULL, 16);
    uint64_t name_hash = hash_text(0, next_field(&line));
    struct action *action = allocate_zeroed(sizeof *action);
    lwstune_entry *fields = &action->fields;
    action->id = strtoull(next_field(&line), NULL, 16);
    action->rank = next_number(&line);
    action->entry_has_rewrite = next_number(&line);
    action->time_ns[TUNED] = next_number(&line);
    action->time_ns[ORIGINAL] = next_number(&line);
    action->may_alternate = next_number(&line);
    action->addressing = next_scalars(&line, &action->addressing_count);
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
    if (fields->wbsm)
        table->has_modifiers = true;

    uint64_t kernel_hash = hash_number(name_hash, key);
    map_set(&table->kernels, name_hash, action);
    map_set(&table->kernels, kernel_hash, action);
    action->key =
        fields->is_for_range ? kernel_hash : bucket_of(name_hash, fields->work_dim, fields->guards.least, key);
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

/* The source of the rewrites, in pieces that they share. */
struct strings {
    const char **all;
    size_t count;
};

static struct rewrite *parse_rewrite(const struct strings *strings, char *line)
{
    struct rewrite *rewrite = allocate_zeroed(sizeof *rewrite);
    next_size(&line, rewrite->global_size);
    next_size(&line, rewrite->lws);
    next_size(&line, rewrite->formula.axes);
    next_size(&line, rewrite->formula.divisors);
    next_size(&line, rewrite->formula.multiples);
    rewrite->parameters = format("%s", next_field(&line));
    rewrite->options = unescaped(next_field(&line));
    rewrite->digest = strtoull(next_field(&line), NULL, 16);
    rewrite->build_ns = next_number(&line);
    rewrite->load_ns = next_number(&line);
    rewrite->saving_ns = next_number(&line);
    rewrite->expected_saving_ns = next_number(&line);
    SCOPED size_t *numbers = next_list(&line, &rewrite->string_count);
    rewrite->strings = allocate_zeroed(rewrite->string_count * sizeof *rewrite->strings);
    for (size_t i = 0; i < rewrite->string_count; i++)
        rewrite->strings[i] = numbers[i] < strings->count ? strings->all[numbers[i]] : "";
    return rewrite;
}

static void add_string(struct strings *strings, const char *field)
{
    strings->all = checked(realloc(strings->all, (strings->count + 1) * sizeof *strings->all));
    strings->all[strings->count++] = unescaped(field);
}

/* A rewrite's record comes just before its action's, so that an action is whole when it joins a list. */
static void add_rows(struct table *table, char *rows)
{
    struct strings strings = {0};
    struct rewrite *rewrite = NULL;
    for (char *line; (line = strsep(&rows, "\n"));) {
        const char *kind = next_field(&line);
        if (strcmp(kind, "action") == 0) {
            struct action *action = parse_action(table, line);
            action->rewrite = rewrite;
            rewrite = NULL;
            insert(table, action);
        } else if (strcmp(kind, "rewrite") == 0)
            rewrite = parse_rewrite(&strings, line);
        else if (strcmp(kind, "entry") == 0)
            remove_entry(table, strtoull(next_field(&line), NULL, 16));
        else if (strcmp(kind, "source") == 0)
            add_string(&strings, line ?: "");
        else if (line && strcmp(kind, "driver") == 0)
            check_driver(table, line);
        else if (line && strcmp(kind, "needs") == 0)
            *(strcmp(line, "times") == 0 ? &table->needs_times : &table->needs_binaries) = true;
    }
    free(strings.all);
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

/* Call with the lock held. False if the text is damaged. */
static bool add_entries(struct table *table, char *text, size_t size)
{
    const struct device *device = table->device;
    char *body = checked_body(text, size);
    if (!body)
        return false;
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
    return true;
}

static void read_entries(struct table *table)
{
    size_t size;
    SCOPED char *text = read_file(session.table_path, &size);
    if (!text || !add_entries(table, text, size))
        warn_once(TABLE_UNUSABLE, "cannot use table %s: %s. No launch is changed", session.table_path,
                  text ? "it is damaged, or was not written by `lwstune deploy` with this library"
                       : strerror(errno));
}

const struct table *load_table(struct device *device)
{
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

void add_to_table(struct device *device, const char *text, size_t size)
{
    struct table *table = (struct table *)load_table(device);
    SCOPED char *copy = memcpy(allocate_zeroed(size + 1), text, size);
    pthread_mutex_lock(&lock);
    if (!add_entries(table, copy, size))
        warn_once(TABLE_UNUSABLE, "new entries arrived damaged, and are not used");
    pthread_mutex_unlock(&lock);
}

bool addresses_as_tuned(const struct action *action, const struct kernel *kernel)
{
    for (size_t i = 0; i < action->addressing_count; i++) {
        const lwstune_scalar *tuned = &action->addressing[i];
        const struct argument *given = tuned->place < kernel->argument_count ? &kernel->arguments[tuned->place] : NULL;
        if (!given || given->size != tuned->size || !argument_bytes(given) ||
            memcmp(argument_bytes(given), tuned->bytes, tuned->size) != 0)
            return false;
    }
    return true;
}

struct action *get_from_table(const struct map *map, uint64_t key)
{
    pthread_mutex_lock(&lock);
    struct action *action = map_get(map, key);
    pthread_mutex_unlock(&lock);
    return action;
}
