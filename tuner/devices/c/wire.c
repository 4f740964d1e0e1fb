#include "wire.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

volatile sig_atomic_t is_interrupted;

static void *required(void *memory)
{
    if (!memory) {
        fputs("lwstune: out of memory\n", stderr);
        _exit(1);
    }
    return memory;
}

static uint64_t mismatch(struct reader *reader)
{
    reader->is_bad = true;
    reader->at = reader->end;
    return 0;
}

static uint64_t big_endian(struct reader *reader, size_t size)
{
    uint64_t value = 0;
    if ((size_t)(reader->end - reader->at) < size)
        return mismatch(reader);
    while (size--)
        value = value << 8 | *reader->at++;
    return value;
}

uint64_t read_integer(struct reader *reader)
{
    uint8_t kind = big_endian(reader, 1);
    if (kind < 0x80 || kind >= 0xe0)
        return (int8_t)kind;
    if (kind < 0xcc || kind > 0xd3)
        return mismatch(reader);
    unsigned size = 1u << (kind & 3), unused_bits = 64 - 8 * size;
    uint64_t value = big_endian(reader, size);
    return kind < 0xd0 ? value : (uint64_t)((int64_t)(value << unused_bits) >> unused_bits);
}

size_t read_size(struct reader *reader)
{
    uint64_t value = read_integer(reader);
    return value == (size_t)value ? value : SIZE_MAX;
}

bool read_flag(struct reader *reader)
{
    uint8_t kind = big_endian(reader, 1);
    return kind == 0xc2 || kind == 0xc3 ? kind == 0xc3 : mismatch(reader);
}

size_t read_array(struct reader *reader)
{
    uint8_t kind = big_endian(reader, 1);
    if (kind >> 4 == 9)
        return kind & 15;
    return kind == 0xdc || kind == 0xdd ? big_endian(reader, 2 << (kind & 1)) : mismatch(reader);
}

struct bytes read_bytes(struct reader *reader)
{
    uint8_t kind = big_endian(reader, 1);
    size_t size = kind >> 5 == 5                 ? kind & 31u
                  : kind >= 0xc4 && kind <= 0xc6 ? big_endian(reader, 1 << (kind - 0xc4))
                  : kind >= 0xd9 && kind <= 0xdb ? big_endian(reader, 1 << (kind - 0xd9))
                                                 : mismatch(reader);
    if (size > (size_t)(reader->end - reader->at))
        size = mismatch(reader);
    reader->at += size;
    return (struct bytes){reader->at - size, size};
}

char *read_text(struct reader *reader)
{
    struct bytes text = read_bytes(reader);
    return required(strndup(text.data, text.size));
}

bool read_nil(struct reader *reader)
{
    bool is_nil = reader->at < reader->end && *reader->at == 0xc0;
    reader->at += is_nil;
    return is_nil;
}

uint64_t read_tag(struct reader *reader) { return read_array(reader) ? read_integer(reader) : mismatch(reader); }

void *extend(struct writer *writer, size_t size)
{
    if (size > MAX_FRAME_BYTES + 4u - writer->size)
        return NULL;
    if (!writer->data || size > writer->room - writer->size) {
        size_t room = writer->size + size + writer->size / 2 + 64;
        void *moved = realloc(writer->data, room);
        if (!moved)
            return NULL;
        *writer = (struct writer){moved, writer->size, room};
    }
    writer->size += size;
    return writer->data + writer->size - size;
}

void append(struct writer *writer, const void *data, size_t size)
{
    if (size)
        memcpy(required(extend(writer, size)), data, size);
}

static void write_head(struct writer *writer, uint8_t kind, uint64_t value, size_t size)
{
    uint8_t *head = required(extend(writer, 1 + size));
    for (*head++ = kind; size--;)
        *head++ = value >> 8 * size;
}

void write_unsigned(struct writer *writer, uint64_t value)
{
    if (value < 0x80)
        write_head(writer, value, 0, 0);
    else
        write_head(writer, value >> 32 ? 0xcf : 0xce, value, value >> 32 ? 8 : 4);
}

static void write_status(struct writer *writer, int status)
{
    if (status >= -32 && status < 0x80)
        write_head(writer, status, 0, 0);
    else
        write_head(writer, status == (int8_t)status ? 0xd0 : 0xd2, status, status == (int8_t)status ? 1 : 4);
}

void write_text(struct writer *writer, const char *text)
{
    write_head(writer, 0xdb, strlen(text), 4);
    append(writer, text, strlen(text));
}

void write_array(struct writer *writer, size_t length)
{
    write_head(writer, length < 16 ? 0x90 + length : 0xdd, length, length < 16 ? 0 : 4);
}

void write_map(struct writer *writer, size_t length) { write_head(writer, 0xdf, length, 4); }

void add_number(struct reply *reply, uint64_t value)
{
    write_unsigned(&reply->numbers, value);
    reply->number_count++;
}

/* Inside a program, a socket that was closed must raise no SIGPIPE. */
static ssize_t put(int to, const void *data, size_t size)
{
    ssize_t sent = send(to, data, size, MSG_NOSIGNAL);
    return sent < 0 && errno == ENOTSOCK ? write(to, data, size) : sent;
}

static bool transfer(int pipe, short direction, uint8_t *data, size_t size, int patience_ms)
{
    while (size && !is_interrupted) {
        ssize_t moved = direction == POLLIN ? read(pipe, data, size) : put(pipe, data, size);
        if (moved > 0) {
            data += moved;
            size -= moved;
        } else if (moved == 0 || (errno != EINTR && errno != EAGAIN)) {
            return false;
        } else if (errno == EAGAIN && poll(&(struct pollfd){pipe, direction, 0}, 1, patience_ms) == 0) {
            return false;
        }
    }
    return !size;
}

bool read_frame(int from, struct writer *frame, int patience_ms)
{
    uint32_t length;
    frame->size = 0;
    if (!transfer(from, POLLIN, (uint8_t *)&length, 4, patience_ms) || length > MAX_FRAME_BYTES ||
        !extend(frame, 4 + length))
        return false;
    memcpy(frame->data, &length, 4);
    return transfer(from, POLLIN, frame->data + 4, length, patience_ms);
}

bool write_frame(int to, const struct writer *frame, int patience_ms)
{
    return transfer(to, POLLOUT, frame->data, frame->size, patience_ms);
}

struct reader reader_of(const struct writer *frame)
{
    return (struct reader){frame->data + 4, frame->data + frame->size, false};
}

static void frame_reply(struct writer *frame, int status, struct reply *reply)
{
    required(extend(frame, 4));
    write_array(frame, 4);
    write_status(frame, status);
    write_array(frame, reply->number_count);
    append(frame, reply->numbers.data, reply->numbers.size);
    write_head(frame, reply->data.size < 256 ? 0xc4 : 0xc6, reply->data.size, reply->data.size < 256 ? 1 : 4);
    append(frame, reply->data.data, reply->data.size);
    write_array(frame, reply->device_count);
    append(frame, reply->devices.data, reply->devices.size);
    uint32_t length = frame->size - 4;
    memcpy(frame->data, &length, 4);
}

bool answer_frame(const struct writer *message, int to, answer_function *answer, int patience_ms)
{
    struct writer frame = {0};
    struct reply reply = {0};
    struct reader in = reader_of(message);
    frame_reply(&frame, answer(&in, &reply), &reply);
    bool is_sent = write_frame(to, &frame, patience_ms);
    free(frame.data);
    free(reply.numbers.data);
    free(reply.data.data);
    free(reply.devices.data);
    return is_sent;
}

void serve(int replies, answer_function *answer, int patience_ms)
{
    for (int side = 0; side < 2 && patience_ms >= 0; side++)
        fcntl(side ? replies : STDIN_FILENO, F_SETFL, O_NONBLOCK);
    for (bool is_open = true; is_open;) {
        /* One large message must not keep its memory from the device, which may share it. */
        struct writer message = {0};
        is_open = read_frame(STDIN_FILENO, &message, patience_ms) && answer_frame(&message, replies, answer, patience_ms);
        free(message.data);
    }
}
