#include "table.h"

#include <errno.h>
#include <stdio.h>

#include "given_sizes.h"
#include "misses.h"
#include "modifiers.h"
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
static void check_driver(struct device *device, const char *tuned_with)
{
    size_t length = strlen(device->driver_version);
    if (strncmp(tuned_with, device->driver_version, length) == 0) {
        const char *rest = tuned_with + length;
        if (!*rest || (*rest == ' ' && strstr(device->version, rest + 1))) {
            device->driver_in_table = format("%s", tuned_with);
            return;
        }
    }
    device->has_other_driver = true;
    say_once(OTHER_DRIVER,
             "the table is stale: it was tuned with driver %s, and this is %s. Sizes whose proof holds for any "
             "driver are still used; capture and tune again to renew them",
             tuned_with, device->driver_version);
}

static uint64_t bucket_of(uint64_t name_hash, cl_uint axes, const size_t *global_size, program_key key)
{
    return hash_number(hash_sizes(name_hash, axes, global_size, NULL), key);
}

static struct entry *add_entry(struct device *device, char *line)
{
    program_key key = strtoull(next_field(&line), NULL, 16);
    uint64_t name_hash = hash_text(0, next_field(&line));
    struct entry *entry = allocate_zeroed(sizeof *entry);
    lwstune_entry *fields = &entry->fields;
    entry->kernel_hash = hash_number(name_hash, key);
    map_set(&device->kernels, name_hash, entry);
    if (!map_get(&device->kernels, entry->kernel_hash))
        map_set(&device->kernels, entry->kernel_hash, entry);
    fields->measured = fields->captured = true;
    fields->work_dim = parse_size(next_field(&line), fields->global_size);
    parse_size(next_field(&line), fields->baseline_lws);
    parse_size(next_field(&line), fields->lws);
    size_t *local_bytes = line ? allocate_zeroed(strlen(line) * sizeof *local_bytes) : NULL;
    for (fields->local_bytes = local_bytes; line;)
        local_bytes[fields->local_count++] = strtoull(next_field(&line), NULL, 10);
    entry->next = map_set(&device->entries, bucket_of(name_hash, fields->work_dim, fields->global_size, key), entry);
    return entry;
}

static void add_shapes(struct device *device, struct entry *entry, char *line)
{
    parse_size(next_field(&line), entry->least);
    parse_size(next_field(&line), entry->greatest);
    map_set(&device->kernels, entry->kernel_hash, entry);
}

/* Launches then need not know whether the device takes it. */
static void add_modifier(struct device *device, lwstune_entry *entry, char *line)
{
    entry->wbsm = strtol(next_field(&line), NULL, 10);
    entry->wbsm_unit = strtoul(next_field(&line), NULL, 10);
    entry->wbsm = lwstune_modifier_for_(entry, scheduling_controls(device->handle));
    device->has_modifiers |= entry->wbsm != 0;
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

/* The line ends in the numbers of its pieces of source. */
static void add_rewrite(struct device *device, struct entry *entry, char *line)
{
    const struct map *pieces = &device->pieces;
    struct rewrite *rewrite = entry->rewrite = allocate_zeroed(sizeof *rewrite);
    rewrite->sibling = map_set(&device->rewrites, entry->kernel_hash, rewrite);
    parse_size(next_field(&line), rewrite->global_size);
    parse_size(next_field(&line), rewrite->lws);
    rewrite->parameters = format("%s", next_field(&line));
    rewrite->zero_offset = *next_field(&line) == '1';
    rewrite->driver_version = format("%s", next_field(&line));
    rewrite->options = unescaped(next_field(&line));
    rewrite->digest = strtoull(next_field(&line), NULL, 16);
    rewrite->pieces = allocate_zeroed((line ? strlen(line) : 0) * sizeof *rewrite->pieces);
    while (line)
        rewrite->pieces[rewrite->piece_count++] = map_get(pieces, strtoull(next_field(&line), NULL, 10)) ?: "";
}

static void add_rows(struct device *device, char *rows)
{
    struct entry *last = NULL;
    for (char *line; (line = strsep(&rows, "\n"));) {
        const char *kind = next_field(&line);
        if (strcmp(kind, "launch") == 0)
            last = add_entry(device, line);
        else if (last && strcmp(kind, "pad") == 0)
            add_padding(&last->fields, line);
        else if (last && strcmp(kind, "scalar") == 0)
            add_scalar(&last->fields, line);
        else if (last && strcmp(kind, "id") == 0)
            last->id = strtoull(next_field(&line), NULL, 16);
        else if (last && strcmp(kind, "any-given-size") == 0)
            last->fields.any_given_size = true;
        else if (last && strcmp(kind, "shapes") == 0)
            add_shapes(device, last, line);
        else if (strcmp(kind, "source") == 0)
            map_set(&device->pieces, device->pieces.count, unescaped(line ?: ""));
        else if (last && strcmp(kind, "rewrite") == 0)
            add_rewrite(device, last, line);
        else if (last && last->rewrite && strcmp(kind, "constant") == 0)
            add_scalar(&last->rewrite->assumed, line);
        else if (last && strcmp(kind, "batch-modifier") == 0)
            add_modifier(device, &last->fields, line);
        else if (last && last->rewrite && strcmp(kind, "rewrite-batch-modifier") == 0)
            add_modifier(device, &last->rewrite->assumed, line);
        else if (last && strcmp(kind, "only-driver") == 0)
            last->fields.only_driver = format("%s", next_field(&line));
        else if (line && strcmp(kind, "driver") == 0)
            check_driver(device, line);
        else if (strcmp(kind, "needs") == 0)
            device->needs_binaries = true;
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
    SCOPED lwstune_device *stored = NULL;
    SCOPED char **rows = NULL;
    size_t count = split_sections(body - 1, &stored, &rows);
    const lwstune_device *ours =
        lwstune_closest_(stored, device->name, device->vendor, device->compute_units, device->version);
    if (ours && lwstune_is_renamed_(ours, device->name))
        say_once(OTHER_DRIVER,
                 "the table is stale: it was tuned when this device was called %s. Its sizes are still used; "
                 "capture and tune again to renew them",
                 ours->name);
    if (ours)
        add_rows(device, rows[ours - stored]);
    else if (count)
        say_once(OTHER_DEVICE,
                 "the table is for another device (%s), not for %s with %u compute units. "
                 "No launch on it is changed",
                 stored->name, device->name, device->compute_units);
}

/* A null buffer can be set just as local memory of a pointer's size is. Only the entry knows which it is. */
static void describe_arguments(const struct kernel *kernel, const lwstune_entry *entry,
                               lwstune_argument *arguments)
{
    size_t locals = 0;
    for (cl_uint i = 0; i < kernel->argument_count; i++) {
        const struct argument *argument = &kernel->arguments[i];
        bool is_local = argument->kind == ARG_LOCAL;
        if (is_local && argument->size == sizeof(cl_mem))
            is_local = locals < entry->local_count && entry->local_bytes[locals] == argument->size;
        locals += is_local;
        arguments[i] = (lwstune_argument){argument->size, is_local ? NULL : argument_bytes(argument)};
    }
}

static lwstune_refusal why_not(const lwstune_entry *entry, const struct launch *launch)
{
    const struct kernel *kernel = launch->kernel;
    lwstune_argument arguments[kernel->argument_count + 1];
    bool allows_non_uniform = build_for(kernel->program, launch->device->handle)->allows_non_uniform;
    lwstune_call call = {
        launch->axes, launch->offset,         launch->global_size, launch->local_size,
        arguments,    kernel->argument_count, allows_non_uniform,  false,
        launch->device->driver_in_table,
    };
    describe_arguments(kernel, entry, arguments);
    return lwstune_why_not_within_limits_(entry, &call);
}

/* The least bold entry that was tuned against the call's own size, else the least bold of the rest. */
static void choose_among(struct entry *entries, const struct launch *launch, struct match *match)
{
    for (struct entry *entry = entries; entry; entry = entry->next) {
        lwstune_refusal refusal = why_not(&entry->fields, launch);
        if (refusal != LWSTUNE_APPLIES && refusal != LWSTUNE_ILLEGAL) {
            if (!match->entry && refusal > match->refusal)
                match->refusal = refusal;
            continue;
        }
        bool is_baseline = lwstune_same_size_(entry->fields.baseline_lws, launch->local_size, launch->axes);
        if (is_baseline || !match->entry) {
            match->entry = entry;
            match->fields = &entry->fields;
            match->refusal = refusal;
        }
        if (is_baseline)
            break;
    }
}

/* This repeats `size_at_shape` in tuner/table/shapes.py. */
static bool adapt(const struct entry *entry, const struct launch *launch, lwstune_entry *adapted)
{
    size_t items = 1, kept_items = 1;
    *adapted = entry->fields;
    /* The modifier was timed with the entry's own number of groups only. */
    adapted->wbsm = 0;
    for (cl_uint axis = 0; axis < launch->axes; axis++) {
        size_t extent = adapted->global_size[axis] = launch->global_size[axis], *side = &adapted->lws[axis];
        if (extent < entry->least[axis] || extent > entry->greatest[axis] || !*side)
            return false;
        /* Even the baseline is known to be legal only at the entry's own shape. */
        if (launch->local_size && extent % launch->local_size[axis])
            return false;
        for (items *= *side; extent % *side;)
            --*side;
        kept_items *= *side;
    }
    return launch->axes == entry->fields.work_dim && 2 * kept_items >= items;
}

static void look_up(const struct launch *launch, bool with_binaries, struct match *match)
{
    const struct device *device = launch->device;
    uint64_t name_hash = launch->kernel->name_hash;
    struct keys keys = program_keys(launch->kernel->program, device->handle, with_binaries);
    for (size_t i = 0; i < keys.count && !match->entry; i++) {
        uint64_t bucket = bucket_of(name_hash, launch->axes, launch->global_size, keys.all[i]);
        choose_among(map_get(&device->entries, bucket), launch, match);
    }
    /* A shape that has entries of its own is theirs to refuse. */
    for (size_t i = 0; i < keys.count && !match->entry && !match->refusal; i++) {
        struct entry *entry = map_get(&device->kernels, hash_number(name_hash, keys.all[i]));
        if (!entry)
            continue;
        match->refusal = adapt(entry, launch, &match->adapted) ? why_not(&match->adapted, launch) : LWSTUNE_SHAPE;
        match->entry = match->refusal == LWSTUNE_APPLIES ? entry : NULL;
        match->fields = &match->adapted;
    }
}

struct rewrite *rewrites_of(const struct kernel *kernel, const struct device *device)
{
    if (!device->rewrites.count)
        return NULL;
    struct keys keys = program_keys(kernel->program, device->handle, false);
    struct rewrite *found = NULL;
    for (size_t i = 0; i < keys.count && !found; i++)
        found = map_get(&device->rewrites, hash_number(kernel->name_hash, keys.all[i]));
    return found;
}

void find_match(const struct launch *launch, struct match *match)
{
    const struct device *device = launch->device;
    match->entry = match->withheld = NULL;
    match->refusal = LWSTUNE_APPLIES;
    bool is_left_alone = why_left_alone(launch);
    if (device->entries.count && !is_left_alone) {
        look_up(launch, false, match);
        if (!match->entry && device->needs_binaries)
            look_up(launch, true, match);
    }
    if (match->entry && !is_within_limits(launch, match->entry)) {
        match->withheld = match->entry;
        match->entry = NULL;
        note_miss(launch, MISS_LIMITS);
    }
    if (match->entry || match->withheld || !session.miss_path)
        return;
    bool has_namesake = map_get(&device->kernels, launch->kernel->name_hash);
    SCOPED char *number = format("%d", match->refusal);
    note_miss(launch, is_left_alone ? MISS_LEFT_ALONE : match->refusal ? number
                                    : has_namesake     ? MISS_OTHER_PROGRAM
                                                       : MISS_NO_ENTRY);
}
