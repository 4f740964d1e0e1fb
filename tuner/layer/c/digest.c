#include "digest.h"

#include "hash.h"
#include "profile.h"
#include "session.h"
#include "support.h"

/* A read has several parts, so that a time stamp in one does not excuse the rest. */
enum { MOST_PARTS = 16, LEAST_PART_BYTES = 1024, MOST_LOGGED = 4 << 20, PLACE_BITS = 16, LANES = 4 };

/* Independent lanes keep up with the memory, which hash_bytes does not. */
static uint64_t digest_of(uint64_t seed, const unsigned char *data, size_t size)
{
    uint64_t lanes[LANES] = {0}, words[LANES];
    for (; size >= sizeof words; data += sizeof words, size -= sizeof words) {
        memcpy(words, data, sizeof words);
        for (int i = 0; i < LANES; i++) {
            uint64_t sum = lanes[i] + (words[i] + 1) * 0xbf58476d1ce4e5b9u;
            lanes[i] = (sum << 31 | sum >> 33) * 0x94d049bb133111ebu;
        }
    }
    return hash_bytes(hash_bytes(seed, lanes, sizeof lanes), data, size);
}

static uint64_t digest_without(struct padding padding, uint64_t digest, const unsigned char *data, size_t size)
{
    unsigned char piece[LEAST_PART_BYTES];
    size_t at = padding.phase % padding.period;
    for (size_t done = 0, count; done < size; done += count) {
        for (count = 0; count < sizeof piece && done + count < size; count++) {
            piece[count] = padding.marks[at] == '1' ? 0 : data[done + count];
            at = at + 1 < padding.period ? at + 1 : 0;
        }
        digest = digest_of(digest, piece, count);
    }
    return digest;
}

/* Of the bytes from `start` to `end`, counted as if the rows had no gaps. */
static uint64_t digest_between(const struct rows *rows, size_t start, size_t end)
{
    uint64_t digest = start;
    while (start < end) {
        size_t row = start / rows->width, column = start % rows->width;
        size_t size = rows->width - column < end - start ? rows->width - column : end - start;
        size_t y = row % rows->height, z = row / rows->height;
        const unsigned char *data = rows->data + z * rows->slice_pitch + y * rows->row_pitch + column;
        struct padding padding = rows->padding;
        padding.phase += z * rows->source_slice_pitch + y * rows->source_row_pitch + column;
        digest = padding.marks ? digest_without(padding, digest, data, size) : digest_of(digest, data, size);
        start += size;
    }
    return digest;
}

void log_digests(uint64_t place, const struct rows *rows)
{
    struct counters *counters = session.counters;
    uint64_t began_ns = now_ns(), parts[MOST_PARTS];
    size_t total = rows->width * rows->height * rows->depth, count = 0;
    size_t step = (total / MOST_PARTS / LEAST_PART_BYTES + 1) * LEAST_PART_BYTES;
    for (size_t start = 0; start < total; start += step) {
        uint64_t digest = hash_number(place, digest_between(rows, start, total - start < step ? total : start + step));
        parts[count++] = place << (64 - PLACE_BITS) | digest >> PLACE_BITS;
    }
    if (counters->digests_logged >= MOST_LOGGED)
        while (count)
            counters->later_digests += parts[--count];
    else if (append_to_file(session.digest_path, parts, count * sizeof *parts))
        counters->digests_logged += count;
    else
        counters->reads_lost++;
    counters->digest_ns += now_ns() - began_ns;
}
