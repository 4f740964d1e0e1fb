/* Which of a table's devices is the one at hand? It follows decide.h, and repeats tuner/model/identity.py. */
#ifndef LWSTUNE_IDENTITY_H
#define LWSTUNE_IDENTITY_H

typedef struct lwstune_device {
    const char *name;
    const char *vendor;           /* "" if unknown */
    unsigned compute_units;       /* 0 if unknown */
    const char *hardware;         /* the model in CL_DEVICE_VERSION, or "" */
    const lwstune_entry *entries; /* in strcmp order */
    size_t entry_count;
    const char *other_names;      /* what an update may make of the name: patterns with *, parted by | */
} lwstune_device;

LWSTUNE_FUNCTION int lwstune_is_space_(char letter) { return letter && strchr(" \t\r\n", letter); }

LWSTUNE_FUNCTION int lwstune_fold_(char letter) { return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter; }

enum { LWSTUNE_EXACTLY_, LWSTUNE_IN_ANY_CASE_, LWSTUNE_AS_PATTERN_ };

/* Some drivers put spaces after their strings. */
LWSTUNE_FUNCTION int lwstune_matches_(const char *text, const char *wanted, int how)
{
    for (; *wanted && !(how == LWSTUNE_AS_PATTERN_ && *wanted == '|'); text++, wanted++) {
        if (how == LWSTUNE_AS_PATTERN_ && *wanted == '*')
            return lwstune_matches_(text, wanted + 1, how) || (*text && lwstune_matches_(text + 1, wanted, how));
        if (how == LWSTUNE_EXACTLY_ ? *text != *wanted : lwstune_fold_(*text) != lwstune_fold_(*wanted)) return 0;
    }
    while (lwstune_is_space_(*text)) text++;
    return *text == '\0';
}

/* Others put spaces before them. */
LWSTUNE_FUNCTION int lwstune_reads_(const char *reported, const char *wanted, int how)
{
    if (lwstune_matches_(reported, wanted, how)) return 1;
    while (lwstune_is_space_(*reported)) reported++;
    return lwstune_matches_(reported, wanted, how);
}

LWSTUNE_FUNCTION int lwstune_is_renamed_(const lwstune_device *device, const char *name)
{
    return !lwstune_reads_(name, device->name, LWSTUNE_IN_ANY_CASE_);
}

/* The model must end where a word ends: a Mali-G710 is not a Mali-G71. */
LWSTUNE_FUNCTION int lwstune_mentions_(const char *version, const char *model)
{
    const char *at;
    for (at = strstr(version, model); at; at = strstr(at + 1, model)) {
        int next = lwstune_fold_(at[strlen(model)]);
        if (!((next >= '0' && next <= '9') || (next >= 'a' && next <= 'z'))) return 1;
    }
    return 0;
}

/* 0 for another device. What the table or the caller leaves blank fits anything, but less closely. */
LWSTUNE_FUNCTION int lwstune_closeness_(const lwstune_device *device, const char *name, const char *vendor,
                                        unsigned compute_units, const char *version)
{
    int has_vendor = vendor && device->vendor[0];
    int has_units = compute_units && device->compute_units;
    int has_model = version && device->hardware[0];
    int renamed = lwstune_is_renamed_(device, name);
    const char *pattern = device->other_names;
    while (renamed && !(*pattern && lwstune_reads_(name, pattern, LWSTUNE_AS_PATTERN_))) {
        if (!(pattern = strchr(pattern, '|'))) return 0;
        pattern++;
    }
    if (has_vendor && !lwstune_reads_(vendor, device->vendor, LWSTUNE_EXACTLY_)) return 0;
    if (has_units && compute_units != device->compute_units) return 0;
    if (has_model && !lwstune_mentions_(version, device->hardware)) return 0;
    return 2 * (has_vendor + has_units + has_model) + (renamed ? 1 : 2);
}

LWSTUNE_FUNCTION int lwstune_contradict_(const lwstune_device *one, const lwstune_device *other)
{
    return (one->compute_units && other->compute_units && one->compute_units != other->compute_units) ||
           (one->vendor[0] && other->vendor[0] && strcmp(one->vendor, other->vendor) != 0) ||
           (one->hardware[0] && other->hardware[0] && strcmp(one->hardware, other->hardware) != 0);
}

/* The closest in a sorted list that ends in a null name. Null if none fits, or two different ones fit equally. */
LWSTUNE_FUNCTION const lwstune_device *lwstune_closest_(const lwstune_device *device, const char *name,
                                                        const char *vendor, unsigned compute_units,
                                                        const char *version)
{
    const lwstune_device *best = NULL;
    int best_closeness = 1, is_ambiguous = 0;
    for (; name && device->name; device++) {
        int closeness = lwstune_closeness_(device, name, vendor, compute_units, version);
        if (closeness < best_closeness) continue;
        is_ambiguous = best && closeness == best_closeness && (is_ambiguous || lwstune_contradict_(device, best));
        best = device;
        best_closeness = closeness;
    }
    return is_ambiguous ? NULL : best;
}

#endif
