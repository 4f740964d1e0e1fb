#include "pause.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>

#include "../../../devices/c/objects.h"
#include "../../../devices/c/relay_socket.h"
#include "../1_base/json.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../5_apply/substitutes.h"
#include "../5_capture/capture.h"
#include "../5_capture/snapshot.h"

/* Unused time is saved up for so many pauses, and a tuner that is busy or gone is left alone for a while. */
enum { SAVED_PAUSES = 10, BUSY_NS = 5000000, GONE_NS = 200000000, POLL_US = 50, FRAME_PATIENCE_MS = 1000 };

static struct pause_limits limits;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool is_measuring;
static _Atomic uint64_t not_before_ns;

/* All that follows belongs to the thread that holds the lock. */
static struct {
    struct offer *offer;
    struct snapshot *outline;
    uint64_t began_ns;
    bool is_answered, is_over;
} current;
static uint64_t paused_ns;

/* Each argument has two numbers: the first for its own object, and the second for the one that encloses it. */
static cl_mem paused_memory(size_t number)
{
    const struct kernel *kernel = current.offer->launch->kernel;
    const struct argument *argument = number / 2 < kernel->argument_count ? &kernel->arguments[number / 2] : NULL;
    if (!argument || (argument->kind != ARG_MEMORY && argument->kind != ARG_FOREIGN_MEMORY))
        return NULL;
    return number % 2 ? enclosing_memory(argument->value, (size_t[2]){0}) : argument->value;
}

static cl_int set_paused_argument(cl_kernel kernel, cl_uint place)
{
    const struct kernel *own = current.offer->launch->kernel;
    if (place >= own->argument_count)
        return CL_INVALID_ARG_INDEX;
    const struct argument *argument = &own->arguments[place];
    return driver.clSetKernelArg(kernel, place, argument->size, argument->kind == ARG_LOCAL ? NULL : argument_bytes(argument));
}

static void set_up(void)
{
    const char *text = getenv("LWSTUNE_PAUSE") ?: "";
    int length = 0;
    sscanf(text, "%" SCNu64 " %" SCNu64 " %" SCNu64 " %" SCNu64 "%n", &limits.longest_ns, &limits.percent_of_time,
           &limits.ready_ns, &limits.silence_ns, &length);
    limits.launches = format("%s", text + length);
#define X(name) cl.name = driver.name;
    CALLS(X) X(clSetKernelExecInfo)
#undef X
    paused_launch = (struct paused_launch){paused_memory, set_paused_argument};
}

const struct pause_limits *pause_limits(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return &limits;
}

static cl_context paused_context(void)
{
    cl_context context;
    return QUERY(clGetCommandQueueInfo, current.offer->launch->queue, CL_QUEUE_CONTEXT, context) ? context : NULL;
}

/* A marker orders nothing after it. With no wait list it ends after all earlier commands, in any kind of queue. */
static bool has_ended(const struct launch *launch, cl_uint wait_count)
{
    cl_event marker;
    cl_int status = wait_count ? driver.clEnqueueMarkerWithWaitList(launch->queue, wait_count, launch->wait_list, &marker)
                               : driver.clEnqueueMarker(launch->queue, &marker);
    if (status != CL_SUCCESS)
        return false;
    driver.clFlush(launch->queue);
    /* It may wait for something that the program does only after this launch, such as setting a user event. */
    while (QUERY(clGetEventInfo, marker, CL_EVENT_COMMAND_EXECUTION_STATUS, status) && status > CL_COMPLETE &&
           now_ns() - current.began_ns < limits.ready_ns)
        usleep(POLL_US);
    driver.clReleaseEvent(marker);
    return status == CL_COMPLETE;
}

static bool is_ready(void)
{
    const struct launch *launch = current.offer->launch;
    if (!is_measuring)
        is_measuring = has_ended(launch, 0) &&
                       (!launch->wait_count || (driver.clEnqueueMarkerWithWaitList && has_ended(launch, launch->wait_count)));
    return is_measuring;
}

static int describe_offer(struct reply *reply)
{
    const struct offer *offer = current.offer;
    bool is_open = opened.queue && opened.context == paused_context() && opened.device == offer->launch->device->handle;
    const struct launch_counts *counts = &offer->counts;
    uint64_t numbers[] = {
        getpid(), is_open, offer->id, counts->count, counts->time_ns, counts->varying, offer->total_ns, paused_ns,
    };
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        add_number(reply, numbers[i]);
    SCOPED char *launch = describe_launch(offer->launch, offer->identity), *inputs = describe_inputs(current.outline),
                *json = format("{\"launch\": %s, %s}", launch, inputs);
    append(&reply->data, json, strlen(json));
    return CL_SUCCESS;
}

static int read_code(struct reply *reply)
{
    const struct launch *launch = current.offer->launch;
    struct keys keys = program_keys(launch->kernel->program, launch->device->handle, false);
    struct blob *blobs[2];
    SCOPED char *listed = NULL, *code = describe_code(current.outline, launch, blobs);
    for (size_t i = 0; i < keys.count; i++)
        json_append(&listed, format("\"%016" PRIx64 "\"", keys.all[i]));
    SCOPED char *json = format("{%s, \"keys\": [%s]}", code, listed ?: "");
    for (size_t i = 0; i < 2; i++) {
        add_number(reply, blobs[i]->size);
        append(&reply->data, blobs[i]->data, blobs[i]->size);
    }
    append(&reply->data, json, strlen(json));
    return CL_SUCCESS;
}

static int resume(struct reader *in)
{
    current.offer->next.count = read_integer(in);
    current.offer->next.time_ns = read_integer(in);
    if (read_flag(in))
        close_device();
    current.is_over = true;
    return CL_SUCCESS;
}

static int add_entries(struct reader *in)
{
    struct device *device = current.offer->launch->device;
    struct bytes text = read_bytes(in);
    for (size_t left = read_array(in); left && read_array(in) == 2; left--) {
        uint64_t digest = read_integer(in);
        struct bytes binary = read_bytes(in);
        keep_rewrite_binary(device, digest, binary.data, binary.size);
    }
    add_to_table(device, text.data, text.size);
    return CL_SUCCESS;
}

static int answer(struct reader *in, struct reply *reply)
{
    struct reader whole = *in;
    current.is_answered = true;
    switch (read_tag(in)) {
    case 1: return describe_device(current.offer->launch->device->handle, reply);
    case 2: return open_in_context(paused_context(), current.offer->launch->device->handle);
    case AWAIT_LAUNCH_TAG: return describe_offer(reply);
    case 17: return resume(in);
    case 18: return read_code(reply);
    case 19: return add_entries(in);
    case 10: case 12:
        if ((current.is_over = !is_ready()))
            return NOT_READY;
    }
    return answer_for_device(&whole, reply);
}

/* Half of the longest pause is kept for the message that is under way at its end. */
static bool has_message(int connection)
{
    for (uint64_t since_ns = now_ns(), now = since_ns;; now = now_ns()) {
        if (limits.longest_ns && (now - current.began_ns >= limits.longest_ns / 2 || now - since_ns >= limits.silence_ns))
            return false;
        if (poll(&(struct pollfd){connection, POLLIN, 0}, 1, limits.longest_ns ? 1 : -1) > 0)
            return true;
    }
}

/* Negative if there is no tuner. */
static int connect_to_tuner(void)
{
    struct sockaddr_un address;
    socklen_t length = relay_address(session.tuner_address, &address);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection < 0 || (connect(connection, (struct sockaddr *)&address, length) == 0 && is_from_this_user(connection)))
        return connection;
    close(connection);
    return -1;
}

static void serve_tuner(int connection)
{
    struct writer message = {0};
    current.outline = outline_launch(current.offer->launch);
    while (!current.is_over && has_message(connection) && read_frame(connection, &message, FRAME_PATIENCE_MS) &&
           answer_frame(&message, connection, answer, FRAME_PATIENCE_MS))
        continue;
    is_measuring = false;
    free_snapshot(current.outline);
    free(message.data);
    /* A child that was forked meanwhile holds the socket too, so closing it would tell the relay nothing. */
    shutdown(connection, SHUT_RDWR);
    close(connection);
}

/* The time from which the pauses so far, and the next one, are within their share. */
static uint64_t next_pause_ns(uint64_t began_ns, uint64_t ended_ns)
{
    static uint64_t paid_until_ns;
    uint64_t cost_ns = limits.longest_ns * 100 / limits.percent_of_time, saved_ns = SAVED_PAUSES * cost_ns;
    if (!paid_until_ns || paid_until_ns + saved_ns < began_ns)
        paid_until_ns = paid_until_ns ? began_ns - saved_ns : began_ns;
    paid_until_ns += (ended_ns - began_ns) * 100 / limits.percent_of_time;
    /* An offer that was declined must leave time for those that follow it. */
    return paid_until_ns + (ended_ns - began_ns < limits.longest_ns / 20 ? cost_ns * 2 / 3 : cost_ns);
}

bool pause_at(struct offer *offer)
{
    bool is_sliced = pause_limits()->longest_ns;
    if (now_ns() < not_before_ns || (is_sliced ? pthread_mutex_trylock(&lock) : pthread_mutex_lock(&lock)) != 0) {
        wait_for_other_pause();
        return false;
    }
    int cause = errno, connection = connect_to_tuner();
    current = (__typeof__(current)){.offer = offer, .began_ns = now_ns()};
    if (connection >= 0)
        serve_tuner(connection);
    else
        close_device();
    uint64_t ended_ns = now_ns(), affordable_ns = is_sliced ? next_pause_ns(current.began_ns, ended_ns) : 0;
    uint64_t asked_ns = connection < 0 ? ended_ns + GONE_NS : is_sliced && !current.is_answered ? ended_ns + BUSY_NS : 0;
    not_before_ns = asked_ns > affordable_ns ? asked_ns : affordable_ns;
    paused_ns += ended_ns - current.began_ns;
    bool is_answered = current.is_answered;
    pthread_mutex_unlock(&lock);
    errno = cause;
    return is_answered;
}

void wait_for_other_pause(void)
{
    if (is_measuring) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
    }
}
