/* Frames, and the part of MessagePack that docs/reference/device-interface.md uses. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "clock.h"

enum { MAX_FRAME_BYTES = 1 << 28 };

/* The statuses that are not OpenCL's. */
enum { SKIPPED = 1, RESUMED = 3, NOT_READY = 4 };

enum { AWAIT_LAUNCH_TAG = 16 };

/* After the first mismatch `is_bad` is set, and every read gives zero. */
struct reader {
    const uint8_t *at, *end;
    bool is_bad;
};

struct bytes {
    const void *data;
    size_t size;
};

struct writer {
    uint8_t *data;
    size_t size, room;
};

struct reply {
    struct writer numbers, data, devices;
    size_t number_count, device_count;
};

uint64_t read_integer(struct reader *);
/* A size beyond this machine's addresses becomes the largest there is, which nothing accepts. */
size_t read_size(struct reader *);
bool read_flag(struct reader *);
size_t read_array(struct reader *);
struct bytes read_bytes(struct reader *);
/* The caller frees it. */
char *read_text(struct reader *);
/* True, and passes over it, if nil is next. */
bool read_nil(struct reader *);
/* The tag of the message or command that is next. */
uint64_t read_tag(struct reader *);

/* Room for `size` more bytes, or NULL. */
void *extend(struct writer *, size_t size);
void append(struct writer *, const void *data, size_t size);
void write_unsigned(struct writer *, uint64_t);
void write_text(struct writer *, const char *);
void write_array(struct writer *, size_t length);
void write_map(struct writer *, size_t length);
void add_number(struct reply *, uint64_t);

/* Gives the status. */
typedef int answer_function(struct reader *, struct reply *);

/* Each is false once the other side has gone, or has stood still for `patience_ms`. A frame starts with its length. */
bool read_frame(int from, struct writer *frame, int patience_ms);
bool write_frame(int to, const struct writer *frame, int patience_ms);
bool answer_frame(const struct writer *message, int to, answer_function *, int patience_ms);

/* The fields of the message in a frame. */
struct reader reader_of(const struct writer *frame);

/* Answers the frames of standard input until it ends, or until either pipe stands still for `patience_ms`. */
void serve(int replies, answer_function *, int patience_ms);

/* A signal's handler sets it to end a wait. */
extern volatile sig_atomic_t is_interrupted;
