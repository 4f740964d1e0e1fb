/* A hash map from handles or hashes to records. The caller does the locking. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map {
    struct node **buckets;
    size_t capacity, count;
};

void *map_get(const struct map *map, uint64_t key);

/* Sets the key's value, or removes the key if `value` is NULL. Returns the value that it had. */
void *map_set(struct map *map, uint64_t key, void *value);
