/* A 64-bit hash. Tables and captures store its values, so it must never change. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint64_t hash_number(uint64_t hash, uint64_t number)
{
    hash = (hash ^ number) + 0x9e3779b97f4a7c15u;
    hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9u;
    hash = (hash ^ hash >> 27) * 0x94d049bb133111ebu;
    return hash ^ hash >> 31;
}

static inline uint64_t hash_bytes(uint64_t hash, const void *data, size_t size)
{
    const char *next = data;
    uint64_t word;
    hash = hash_number(hash, size);
    for (; size >= sizeof word; next += sizeof word, size -= sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = hash_number(hash, word);
    }
    word = 0;
    if (size)
        memcpy(&word, next, size);
    return hash_number(hash, word);
}

static inline uint64_t hash_text(uint64_t hash, const char *text)
{
    return hash_bytes(hash, text, strlen(text));
}
