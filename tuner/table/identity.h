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
    const char *other_names;      /* what an update may make of the name, or else models: patterns with *, parted by | */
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

LWSTUNE_FUNCTION int lwstune_fits_a_pattern_(const char *text, const char *pattern)
{
    while (!(*pattern && lwstune_reads_(text, pattern, LWSTUNE_AS_PATTERN_))) {
        if (!(pattern = strchr(pattern, '|'))) return 0;
        pattern++;
    }
    return 1;
}

LWSTUNE_FUNCTION int lwstune_is_digit_(int letter) { return letter >= '0' && letter <= '9'; }

LWSTUNE_FUNCTION int lwstune_is_letter_(char letter) { return lwstune_fold_(letter) >= 'a' && lwstune_fold_(letter) <= 'z'; }

/* The length of `word`, which is in lower case, if the text starts with it. Else 0. */
LWSTUNE_FUNCTION size_t lwstune_starts_(const char *text, const char *word)
{
    size_t length;
    for (length = 0; word[length]; length++)
        if (lwstune_fold_(text[length]) != word[length]) return 0;
    return length;
}

/* The 4 of "Mali-G610 MC4"; 0 if the name does not say. */
LWSTUNE_FUNCTION unsigned lwstune_stated_cores_(const char *name)
{
    unsigned cores = 0;
    while (*name && !((lwstune_starts_(name, " mc") || lwstune_starts_(name, " mp")) && lwstune_is_digit_(name[3]))) name++;
    for (name += *name ? 3 : 0; lwstune_is_digit_(*name); name++) cores = 10 * cores + (unsigned)(*name - '0');
    return cores;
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
        char next = at[strlen(model)];
        if (!lwstune_is_digit_(next) && !lwstune_is_letter_(next)) return 1;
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
    unsigned cores = lwstune_stated_cores_(name), stored_cores = lwstune_stated_cores_(device->name);
    if (renamed && !lwstune_fits_a_pattern_(name, device->other_names)) return 0;
    if (cores && stored_cores && cores != stored_cores) return 0;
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

/* Of the Mali model that the text starts with: "G610", "G78AE", "G1-Ultra", "T860" or a code name. 0 for none. */
LWSTUNE_FUNCTION size_t lwstune_model_length_(const char *text)
{
    int first = lwstune_fold_(text[0]);
    size_t length = 1, grade = 0;
    if (first != 'g' && first != 't' && first != 'l') return 0;
    if (first != 'g' && lwstune_is_letter_(text[1]) && lwstune_is_letter_(text[2]) && lwstune_starts_(text + 3, "x")) return 4;
    while (lwstune_is_digit_(text[length])) length++;
    if (first == 'l' || length == 1) return 0;
    if (first == 't') return length;
    if (length == 2 && (text[2] == '-' || text[2] == ' '))
        grade = lwstune_starts_(text + 3, "ultra") + lwstune_starts_(text + 3, "premium") + lwstune_starts_(text + 3, "pro");
    return grade ? 3 + grade : length + lwstune_starts_(text + length, "ae");
}

/* Copies the model out of a Mali's name, as `classify` in tuner/model/target.py finds it. 0 for any other device. */
LWSTUNE_FUNCTION int lwstune_mali_model_(const char *name, char *model, size_t room)
{
    const char *at;
    for (at = name; *at; at++) {
        const char *rest = at + lwstune_starts_(at, "mali") + lwstune_starts_(at, "immortalis");
        size_t length, i;
        if (rest == at || (at > name && (lwstune_is_letter_(at[-1]) || lwstune_is_digit_(at[-1]) || at[-1] == '_'))) continue;
        rest += lwstune_starts_(rest, "(tm)") + lwstune_starts_(rest, "\342\204\242");
        rest += strspn(rest, "-_ ");
        if (!(length = lwstune_model_length_(rest))) continue;
        for (i = 0; i < length && i + 1 < room; i++) model[i] = rest[i] == ' ' ? '-' : rest[i];
        model[i] = '\0';
        return 1;
    }
    return 0;
}

/* The first in a list of models and families that this name belongs to. Null if there is none, or it has no entries. */
LWSTUNE_FUNCTION const lwstune_device *lwstune_model_or_family_(const lwstune_device *listed, const char *name)
{
    char model[32];
    if (!name || !lwstune_mali_model_(name, model, sizeof model)) return NULL;
    while (listed->name && !lwstune_fits_a_pattern_(model, listed->other_names)) listed++;
    return listed->entry_count ? listed : NULL;
}

#endif
