#include "reads.h"

#include <pthread.h>
#include <unistd.h>

#include "../1_base/hash.h"
#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../3_tracking/objects.h"
#include "profile.h"
#include "undefined_bytes.h"

/* Bytes in the host's memory. What lies between the rows is not part of them. */
struct rows {
    const unsigned char *data;
    size_t width, height, depth, row_pitch, slice_pitch;
    /* The phase is that of the first byte, and the pitches are those in the buffer that was read. */
    struct padding padding;
    size_t source_row_pitch, source_slice_pitch;
};

/* A read has several parts, so that a time stamp in one does not excuse the rest. */
enum { MAX_PARTS = 16, MIN_PART_BYTES = 1024, MAX_LOGGED = 4 << 20, REGION_BITS = 16, LANES = 4 };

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
    unsigned char block[MIN_PART_BYTES];
    size_t at = padding.phase % padding.period;
    for (size_t done = 0, count; done < size; done += count) {
        for (count = 0; count < sizeof block && done + count < size; count++) {
            block[count] = padding.mask[at] == '1' ? 0 : data[done + count];
            at = at + 1 < padding.period ? at + 1 : 0;
        }
        digest = digest_of(digest, block, count);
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
        digest = padding.mask ? digest_without(padding, digest, data, size) : digest_of(digest, data, size);
        start += size;
    }
    return digest;
}

/* Reads with the same `region_hash` took the same region of some memory object. */
static void log_digests(uint64_t region_hash, const struct rows *rows)
{
    struct counters *counters = session.counters;
    uint64_t began_ns = now_ns(), parts[MAX_PARTS];
    size_t total = rows->width * rows->height * rows->depth, count = 0;
    size_t step = (total / MAX_PARTS / MIN_PART_BYTES + 1) * MIN_PART_BYTES;
    for (size_t start = 0; start < total; start += step) {
        size_t end = total - start < step ? total : start + step;
        uint64_t digest = hash_number(region_hash, digest_between(rows, start, end));
        parts[count++] = region_hash << (64 - REGION_BITS) | digest >> REGION_BITS;
    }
    if (counters->digests_logged >= MAX_LOGGED)
        while (count)
            counters->later_digests += parts[--count];
    else if (append_to_file(session.digest_path, parts, count * sizeof *parts))
        counters->digests_logged += count;
    else
        counters->reads_lost++;
    counters->digest_ns += now_ns() - began_ns;
}

enum { MAX_WAITING_BYTES = 64 << 20, MAX_UNCOLLECTED = 256, TIMEOUT_US = 2000000, POLL_US = 500 };
enum source { BUFFER, RECTANGLE, IMAGE, SVM };

/* One read or map, as the program asked for it. */
struct read {
    enum source source;
    cl_command_queue queue;
    cl_mem memory;
    const void *svm;
    const size_t *origin, *region;
    /* Of a rectangle in its buffer. */
    size_t row_pitch, slice_pitch;
    bool blocking, is_digested;
    cl_uint wait_count;
    const cl_event *wait_list;
    /* Ends when our own copy is made. */
    cl_event copied;
};

/* The program may reuse or free its memory before we learn that a read has ended, so we read a copy. */
struct copy {
    cl_event event;
    uint64_t region_hash;
    struct rows rows;
    struct copy *next;
    unsigned char data[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct copy *waiting;
static _Atomic size_t waiting_bytes, copies_made;

static void add(struct copy *copy)
{
    pthread_mutex_lock(&lock);
    copy->next = waiting;
    waiting = copy;
    pthread_mutex_unlock(&lock);
}

static void digest_ended_copies(void)
{
    pthread_mutex_lock(&lock);
    struct copy *list = waiting;
    waiting = NULL;
    pthread_mutex_unlock(&lock);
    for (struct copy *each; (each = list);) {
        list = each->next;
        cl_int status;
        if (!QUERY(clGetEventInfo, each->event, CL_EVENT_COMMAND_EXECUTION_STATUS, status)) {
            /* The driver may still write to it. */
            session.counters->reads_lost++;
        } else if (status > CL_COMPLETE) {
            add(each);
        } else {
            if (status == CL_COMPLETE)
                log_digests(each->region_hash, &each->rows);
            waiting_bytes -= each->rows.slice_pitch * each->rows.depth;
            driver.clReleaseEvent(each->event);
            free(each);
        }
    }
}

/* A thread that came meanwhile found the list taken, and its read may have ended since we asked. */
static void collect_reads(void)
{
    static _Atomic uint64_t calls;
    if (!session.digest_path)
        return;
    for (uint64_t served = 0, asked = ++calls; served != asked; served = asked, asked = calls)
        digest_ended_copies();
}

void after_waiting(void)
{
    collect_timings();
    collect_reads();
}

/* The queue may be waiting for the program itself, so the wait has a timeout, after which it is never tried again. */
static void wait_for_copies(cl_command_queue queue, size_t bytes_left)
{
    static _Atomic bool is_stuck;
    if (++copies_made % MAX_UNCOLLECTED == 0)
        collect_reads();
    for (int waited_us = 0; waiting_bytes > bytes_left && !is_stuck; waited_us += POLL_US) {
        driver.clFlush(queue);
        usleep(POLL_US);
        collect_reads();
        if (waited_us > TIMEOUT_US)
            is_stuck = true;
    }
}

/* Handles and the order of the reads differ from run to run, so neither has a part in it. */
static uint64_t hash_region(const struct read *read)
{
    uint64_t region_hash = hash_bytes(read->source, read->origin, 3 * sizeof(size_t));
    return hash_bytes(region_hash, read->region, 3 * sizeof(size_t));
}

/* A pitch of zero stands for no gap. The width is zero if the driver does not tell it. */
static struct rows rows_of(const struct read *read, const void *data, size_t row_pitch, size_t slice_pitch)
{
    size_t pixel_bytes = 1, height = read->region[1], depth = read->region[2];
    cl_mem_object_type type;
    if (read->source == IMAGE) {
        if (!driver.clGetImageInfo || !QUERY(clGetImageInfo, read->memory, CL_IMAGE_ELEMENT_SIZE, pixel_bytes))
            pixel_bytes = 0;
        if (QUERY(clGetMemObjectInfo, read->memory, CL_MEM_TYPE, type) && type == CL_MEM_OBJECT_IMAGE1D_ARRAY)
            depth = height, height = 1;
    }
    size_t width = read->region[0] * pixel_bytes;
    row_pitch = row_pitch ?: width;
    size_t source_row = read->row_pitch ?: width, source_slice = read->slice_pitch ?: source_row * height;
    struct padding padding = read->source == IMAGE ? (struct padding){0} : padding_of(read->memory);
    padding.phase += read->origin[0] + read->origin[1] * source_row + read->origin[2] * source_slice;
    return (struct rows){
        data, width, height, depth, row_pitch, slice_pitch ?: row_pitch * height, padding, source_row, source_slice,
    };
}

static cl_int enqueue_copy(const struct read *read, struct copy *copy)
{
    switch (read->source) {
    case BUFFER:
        return driver.clEnqueueReadBuffer(read->queue, read->memory, CL_FALSE, read->origin[0], read->region[0],
                                          copy->data, read->wait_count, read->wait_list, &copy->event);
    case RECTANGLE:
        return driver.clEnqueueReadBufferRect(read->queue, read->memory, CL_FALSE, read->origin, (size_t[3]){0},
                                              read->region, read->row_pitch, read->slice_pitch, 0, 0, copy->data,
                                              read->wait_count, read->wait_list, &copy->event);
    case SVM:
        return driver.clEnqueueSVMMemcpy(read->queue, CL_FALSE, copy->data, read->svm, read->region[0],
                                         read->wait_count, read->wait_list, &copy->event);
    default:
        return driver.clEnqueueReadImage(read->queue, read->memory, CL_FALSE, read->origin, read->region, 0, 0,
                                         copy->data, read->wait_count, read->wait_list, &copy->event);
    }
}

/* A read that does not block then waits for our copy, so that both see the same data in any kind of queue. */
static void before_read(struct read *read)
{
    read->is_digested &= session.digest_path && read->origin && read->region;
    if (!read->is_digested || read->blocking)
        return;
    wait_for_copies(read->queue, MAX_WAITING_BYTES);
    struct rows rows = rows_of(read, NULL, 0, 0);
    size_t size = rows.slice_pitch * rows.depth;
    struct copy *copy = size && size < PTRDIFF_MAX ? malloc(sizeof *copy + size) : NULL;
    if (!copy || enqueue_copy(read, copy) != CL_SUCCESS) {
        free(copy);
        return;
    }
    rows.data = copy->data;
    copy->rows = rows;
    copy->region_hash = hash_region(read);
    driver.clRetainEvent(read->copied = copy->event);
    read->wait_count = 1;
    read->wait_list = &read->copied;
    waiting_bytes += size;
    add(copy);
}

/* `data` is where the program gets the bytes, or NULL if the driver refused the call. */
static void after_read(const struct read *read, const void *data, size_t row_pitch, size_t slice_pitch)
{
    if (read->copied) {
        driver.clReleaseEvent(read->copied);
    } else if (read->is_digested && data && read->region[0]) {
        struct rows rows = rows_of(read, data, row_pitch, slice_pitch);
        if (read->blocking && rows.width)
            log_digests(hash_region(read), &rows);
        else
            session.counters->reads_lost++;
    }
    if (read->blocking)
        after_waiting();
}

static bool is_last_launch(const struct kernel *kernel)
{
    static struct map counts;
    pthread_mutex_lock(&lock);
    uintptr_t count = (uintptr_t)map_get(&counts, kernel->name_hash) + 1;
    map_set(&counts, kernel->name_hash, (void *)count);
    pthread_mutex_unlock(&lock);
    SCOPED char *listed = format(",%s:%zu,", kernel->name, (size_t)count);
    return strstr(session.last_launches, listed);
}

/* False if it does not start in time, as when it waits for the program itself. */
static bool wait_for_start(cl_command_queue queue, cl_event event)
{
    driver.clFlush(queue);
    for (int waited_us = 0; waited_us < TIMEOUT_US; waited_us += POLL_US) {
        cl_int status;
        if (QUERY(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, status) && status <= CL_RUNNING)
            return true;
        usleep(POLL_US);
    }
    return false;
}

static void digest_buffer(cl_command_queue queue, cl_mem buffer, size_t size, const cl_event *event)
{
    cl_mem_flags flags;
    /* The program may free its own memory as soon as the event ends, so our read must end before it gets the event. */
    bool must_wait = event && QUERY(clGetMemObjectInfo, buffer, CL_MEM_FLAGS, flags) && flags & CL_MEM_USE_HOST_PTR;
    if (must_wait && !wait_for_start(queue, *event)) {
        session.counters->reads_lost++;
        return;
    }
    for (size_t start = 0; start < size; start += MAX_WAITING_BYTES) {
        size_t origin[] = {start, 0, 0};
        size_t region[] = {size - start < MAX_WAITING_BYTES ? size - start : MAX_WAITING_BYTES, 1, 1};
        struct read read = {BUFFER, queue, buffer, .origin = origin, .region = region, .is_digested = true};
        before_read(&read);
        if (must_wait && read.copied)
            driver.clWaitForEvents(1, &read.copied);
        after_read(&read, NULL, 0, 0);
    }
}

void digest_arguments(const struct launch *launch, const cl_event *event)
{
    cl_command_queue_properties properties;
    /* Out of order, the program's next command could write to a buffer as we read it. */
    if (!session.last_launches || !session.digest_path || launch->is_recorded || is_in_callback() ||
        !is_last_launch(launch->kernel) ||
        !QUERY(clGetCommandQueueInfo, launch->queue, CL_QUEUE_PROPERTIES, properties) ||
        properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return;
    for (cl_uint i = 0; i < launch->kernel->argument_count; i++) {
        const struct argument *argument = &launch->kernel->arguments[i];
        cl_mem buffer;
        size_t size;
        memcpy(&buffer, argument->bytes, sizeof buffer);
        if (argument->size == sizeof buffer && object_kind(buffer) == MEMORY_OBJECT &&
            memory_type(buffer) == CL_MEM_OBJECT_BUFFER && QUERY(clGetMemObjectInfo, buffer, CL_MEM_SIZE, size))
            digest_buffer(launch->queue, buffer, size, event);
    }
    /* The program may end without another wait. */
    wait_for_copies(launch->queue, 0);
}

#define EVENTS cl_uint count, const cl_event *wait_list, cl_event *event
#define READ(kind, ...) \
    {kind, queue, .blocking = blocking, .wait_count = count, .wait_list = wait_list, __VA_ARGS__}
#define RANGE(offset, size) .origin = (size_t[]){offset, 0, 0}, .region = (size_t[]){size, 1, 1}

cl_int hook_clEnqueueReadBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, size_t offset, size_t size,
                                void *data, EVENTS)
{
    struct read read = READ(BUFFER, .memory = memory, RANGE(offset, size), .is_digested = true);
    before_read(&read);
    cl_int error =
        driver.clEnqueueReadBuffer(queue, memory, blocking, offset, size, data, read.wait_count, read.wait_list, event);
    after_read(&read, error ? NULL : data, 0, 0);
    return error;
}

cl_int hook_clEnqueueReadBufferRect(cl_command_queue queue, cl_mem memory, cl_bool blocking, const size_t *origin,
                                    const size_t *host_origin, const size_t *region, size_t row, size_t slice,
                                    size_t host_row, size_t host_slice, void *data, EVENTS)
{
    struct read read = READ(RECTANGLE, .memory = memory, .origin = origin, .region = region, .row_pitch = row,
                            .slice_pitch = slice, .is_digested = host_origin);
    before_read(&read);
    cl_int error = driver.clEnqueueReadBufferRect(queue, memory, blocking, origin, host_origin, region, row, slice,
                                                  host_row, host_slice, data, read.wait_count, read.wait_list, event);
    const char *first = NULL;
    if (!error && read.is_digested) {
        struct rows rows = rows_of(&read, data, host_row, host_slice);
        first = (char *)data + host_origin[0] + host_origin[1] * rows.row_pitch + host_origin[2] * rows.slice_pitch;
    }
    after_read(&read, first, host_row, host_slice);
    return error;
}

cl_int hook_clEnqueueReadImage(cl_command_queue queue, cl_mem memory, cl_bool blocking, const size_t *origin,
                               const size_t *region, size_t row, size_t slice, void *data, EVENTS)
{
    struct read read = READ(IMAGE, .memory = memory, .origin = origin, .region = region, .is_digested = true);
    before_read(&read);
    cl_int error = driver.clEnqueueReadImage(queue, memory, blocking, origin, region, row, slice, data,
                                             read.wait_count, read.wait_list, event);
    after_read(&read, error ? NULL : data, row, slice);
    return error;
}

void *hook_clEnqueueMapBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, cl_map_flags flags,
                              size_t offset, size_t size, EVENTS, cl_int *error)
{
    struct read read = READ(BUFFER, .memory = memory, RANGE(offset, size), .is_digested = flags & CL_MAP_READ);
    before_read(&read);
    void *data = driver.clEnqueueMapBuffer(queue, memory, blocking, flags, offset, size, read.wait_count,
                                           read.wait_list, event, error);
    after_read(&read, data, 0, 0);
    return data;
}

void *hook_clEnqueueMapImage(cl_command_queue queue, cl_mem memory, cl_bool blocking, cl_map_flags flags,
                             const size_t *origin, const size_t *region, size_t *row, size_t *slice, EVENTS,
                             cl_int *error)
{
    struct read read =
        READ(IMAGE, .memory = memory, .origin = origin, .region = region, .is_digested = flags & CL_MAP_READ);
    before_read(&read);
    void *data = driver.clEnqueueMapImage(queue, memory, blocking, flags, origin, region, row, slice, read.wait_count,
                                          read.wait_list, event, error);
    after_read(&read, data, data && row ? *row : 0, data && slice ? *slice : 0);
    return data;
}

cl_int hook_clEnqueueSVMMap(cl_command_queue queue, cl_bool blocking, cl_map_flags flags, void *data, size_t size,
                            EVENTS)
{
    struct read read = READ(SVM, .svm = data, RANGE(0, size), .is_digested = data && flags & CL_MAP_READ);
    before_read(&read);
    cl_int error = driver.clEnqueueSVMMap(queue, blocking, flags, data, size, read.wait_count, read.wait_list, event);
    after_read(&read, error ? NULL : data, 0, 0);
    return error;
}

cl_int hook_clEnqueueSVMMemcpy(cl_command_queue queue, cl_bool blocking, void *to, const void *from, size_t size,
                               EVENTS)
{
    struct read read = READ(SVM, .svm = from, RANGE(0, size), .is_digested = is_in_svm(from) && !is_in_svm(to));
    before_read(&read);
    cl_int error = driver.clEnqueueSVMMemcpy(queue, blocking, to, from, size, read.wait_count, read.wait_list, event);
    after_read(&read, error ? NULL : to, 0, 0);
    return error;
}

/* A program that never waits learns that a read has ended by polling, or from a callback. */
cl_int hook_clGetEventInfo(cl_event event, cl_event_info property, size_t size, void *value, size_t *needed)
{
    cl_int error = driver.clGetEventInfo(event, property, size, value, needed);
    if (!error && value && property == CL_EVENT_COMMAND_EXECUTION_STATUS && *(cl_int *)value == CL_COMPLETE)
        collect_reads();
    return error;
}

typedef void CL_CALLBACK event_callback(cl_event event, cl_int status, void *data);

struct callback {
    event_callback *function;
    void *data;
};

static _Thread_local unsigned callback_depth;

bool is_in_callback(void) { return callback_depth; }

static void CL_CALLBACK collect_and_call(cl_event event, cl_int status, void *data)
{
    SCOPED struct callback *callback = data;
    collect_reads();
    callback_depth++;
    callback->function(event, status, callback->data);
    callback_depth--;
}

cl_int hook_clSetEventCallback(cl_event event, cl_int status, event_callback *function, void *data)
{
    if (!(session.digest_path || session.tuner_address) || !function)
        return driver.clSetEventCallback(event, status, function, data);
    struct callback *callback = copy_bytes(&(struct callback){function, data}, sizeof *callback);
    cl_int error = driver.clSetEventCallback(event, status, collect_and_call, callback);
    if (error)
        free(callback);
    return error;
}
