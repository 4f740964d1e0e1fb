/* Logs digests of the data that a program reads back. tuner/layer/read_backs.py reads the log. */
#pragma once

#include "padding.h"

/* Bytes in the host's memory. What lies between the rows is not part of them. */
struct rows {
    const unsigned char *data;
    size_t width, height, depth, row_pitch, slice_pitch;
    /* The phase is that of the first byte, and the pitches are those in the buffer that was read. */
    struct padding padding;
    size_t source_row_pitch, source_slice_pitch;
};

/* Reads with the same `place` took the same region of some memory object. */
void log_digests(uint64_t place, const struct rows *rows);
