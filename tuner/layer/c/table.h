/* The sizes to apply, read from the file that tuner/layer/table_file.py writes. */
#pragma once

#include <stdatomic.h>

#include "rewrites.h"

struct entry {
    lwstune_entry fields;
    /* The next one for the same program, kernel and global size, which is no less bold. */
    struct entry *next;
    _Atomic bool refused;
    struct rewrite *rewrite;
    /* Of its program's key and its kernel's name. */
    uint64_t kernel_hash;
    /* What a profile knows it by. */
    uint64_t id;
    /* The least and the greatest of other global sizes that it serves. Zeros if it serves none. */
    size_t least[3], greatest[3];
};

/* Fills in the device's entries, or says once why there are none. */
void load_entries(struct device *device);

/* The kernel's rewrites at any size, or NULL. */
struct rewrite *rewrites_of(const struct kernel *kernel, const struct device *device);

struct match {
    /* The one that rules the launch, or NULL. */
    struct entry *entry;
    /* LWSTUNE_ILLEGAL if its size cannot be used after all. With no entry, why the nearest one was refused. */
    lwstune_refusal refusal;
    /* The entry's own, or else `adapted`, for another shape. */
    const lwstune_entry *fields;
    lwstune_entry adapted;
    /* One that would rule the launch, if the driver were sure to accept it as written. */
    struct entry *withheld;
};

void find_match(const struct launch *launch, struct match *match);
