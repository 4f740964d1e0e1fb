#include "map.h"

#include "hash.h"
#include "support.h"

struct node {
    struct node *next;
    uint64_t key;
    void *value;
};

/* The link that points to the key's node, or the empty one where that node belongs. */
static struct node **link_to(const struct map *map, uint64_t key)
{
    struct node **link = &map->buckets[hash_number(0, key) & (map->capacity - 1)];
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 64;
    map->buckets = allocate_zeroed(map->capacity * sizeof *map->buckets);
    for (size_t i = 0; i < old.capacity; i++) {
        for (struct node *node = old.buckets[i], *next; node; node = next) {
            next = node->next;
            node->next = NULL;
            *link_to(map, node->key) = node;
        }
    }
    free(old.buckets);
}

void *map_get(const struct map *map, uint64_t key)
{
    struct node *node = map->count ? *link_to(map, key) : NULL;
    return node ? node->value : NULL;
}

void *map_set(struct map *map, uint64_t key, void *value)
{
    if (map->count >= map->capacity)
        grow(map);
    struct node **link = link_to(map, key), *node = *link;
    void *previous = node ? node->value : NULL;
    if (node && value) {
        node->value = value;
    } else if (node) {
        *link = node->next;
        free(node);
        map->count--;
    } else if (value) {
        *link = copy_bytes(&(struct node){NULL, key, value}, sizeof *node);
        map->count++;
    }
    return previous;
}
