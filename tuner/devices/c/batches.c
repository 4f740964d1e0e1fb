#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "objects.h"

enum { ENQUEUE_TAG = 26, BATCH_SIZE_MODIFIER_ARM = 0x41E6 };

struct launch {
    cl_kernel kernel;
    cl_uint axes;
    size_t global[3], local[3], offset[3];
    bool has_local, has_offset;
};

/* Read ahead of the batch, so that a bad one runs in no part, and no reading falls between two enqueues. */
struct command {
    uint64_t tag, first, second, number, count;
    struct bytes data;
    size_t region[3];
    struct launch launch, ahead;
    bool has_ahead;
};

static cl_uint read_sides(struct reader *in, size_t sides[3])
{
    size_t axes = read_array(in);
    in->is_bad |= axes > 3;
    for (size_t axis = 0; axis < axes && axis < 3; axis++)
        sides[axis] = read_size(in);
    return axes;
}

static struct launch read_launch(struct reader *in)
{
    struct launch launch = {.kernel = object_at(read_integer(in), KERNEL)};
    launch.axes = read_sides(in, launch.global);
    if ((launch.has_local = !read_nil(in)) && read_sides(in, launch.local) != launch.axes)
        in->is_bad = true;
    if ((launch.has_offset = !read_nil(in)) && read_sides(in, launch.offset) != launch.axes)
        in->is_bad = true;
    return launch;
}

static struct launch read_tagged_launch(struct reader *in)
{
    if (read_tag(in) != ENQUEUE_TAG)
        in->is_bad = true;
    return read_launch(in);
}

static struct command read_command(struct reader *in)
{
    struct command command = {.tag = read_tag(in)};
    if (command.tag == ENQUEUE_TAG) {
        command.launch = read_launch(in);
        return command;
    }
    if (command.tag == 27) {
        command.launch = read_tagged_launch(in);
        if ((command.has_ahead = !read_nil(in)))
            command.ahead = read_tagged_launch(in);
        command.number = read_integer(in);
        command.count = read_integer(in);
        in->is_bad |= !command.count;
        return command;
    }
    command.first = read_integer(in);
    command.second = read_integer(in);
    switch (command.tag) {
    case 20: command.data = read_bytes(in); break;
    case 21: case 22: case 23: command.number = read_size(in); break;
    case 24: case 25: read_sides(in, command.region); break;
    case 28: case 29: break;
    default: in->is_bad = true;
    }
    return command;
}

static int enqueue(const struct launch *launch, cl_event *event)
{
    if (!launch->kernel)
        return CL_INVALID_KERNEL;
    return cl.clEnqueueNDRangeKernel(opened.queue, launch->kernel, launch->axes,
                                     launch->has_offset ? launch->offset : NULL, launch->global,
                                     launch->has_local ? launch->local : NULL, 0, NULL, event);
}

/* The alarm's default action is the operating system's, so it works whatever the driver is stuck in. A program's
   timers and signals are its own. */
static void set_alarm(uint64_t milliseconds)
{
    if (paused_launch.memory)
        return;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {milliseconds / 1000, milliseconds % 1000 * 1000}}, NULL);
}

static int time_launch(const struct command *command, struct reply *times)
{
    cl_event event = NULL;
    cl_ulong start, end;
    cl_int status = cl.clFinish(opened.queue);
    set_alarm(command->number);
    status = status ?: command->has_ahead ? enqueue(&command->ahead, NULL) : CL_SUCCESS;
    uint64_t began_ns = now_ns();
    for (uint64_t left = command->count - 1; left && status == CL_SUCCESS; left--)
        status = enqueue(&command->launch, NULL);
    status = status ?: enqueue(&command->launch, &event) ?: cl.clWaitForEvents(1, &event);
    uint64_t host_ns = (now_ns() - began_ns) / command->count;
    set_alarm(0);
    if (status || cl.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL) ||
        cl.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL))
        start = end = 0;
    if (event)
        cl.clReleaseEvent(event);
    if (status == CL_SUCCESS) {
        add_number(times, start);
        add_number(times, end);
        add_number(times, host_ns);
    }
    return status;
}

static int set_on_kernel(const struct command *command)
{
    cl_kernel kernel = object_at(command->first, KERNEL);
    void *object = object_at(command->number, MEMORY) ?: object_at(command->number, SAMPLER);
    cl_int modifier = command->second;
    if (!kernel)
        return CL_INVALID_KERNEL;
    switch (command->tag) {
    case 20: {
        /* A driver may read a vector at the alignment of its type. */
        _Alignas(128) char aligned[128];
        size_t size = command->data.size;
        const void *value = size <= sizeof aligned ? memcpy(aligned, command->data.data, size) : command->data.data;
        return cl.clSetKernelArg(kernel, command->second, size, value);
    }
    case 21:
        return command->number && !object ? CL_INVALID_MEM_OBJECT
                                          : cl.clSetKernelArg(kernel, command->second, sizeof object, &object);
    case 22: return cl.clSetKernelArg(kernel, command->second, command->number, NULL);
    case 29: return paused_launch.set_argument ? paused_launch.set_argument(kernel, command->second) : CL_INVALID_OPERATION;
    default:
        return cl.clSetKernelExecInfo
                   ? cl.clSetKernelExecInfo(kernel, BATCH_SIZE_MODIFIER_ARM, sizeof modifier, &modifier)
                   : CL_INVALID_OPERATION;
    }
}

static int copy(const struct command *command)
{
    static const size_t origin[3];
    cl_mem source = object_at(command->first, MEMORY), target = object_at(command->second, MEMORY);
    if (!source || !target)
        return CL_INVALID_MEM_OBJECT;
    switch (command->tag) {
    case 23: return cl.clEnqueueCopyBuffer(opened.queue, source, target, 0, 0, command->number, 0, NULL, NULL);
    case 24: return cl.clEnqueueCopyBufferToImage(opened.queue, source, target, 0, origin, command->region, 0, NULL, NULL);
    default: return cl.clEnqueueCopyImageToBuffer(opened.queue, source, target, origin, command->region, 0, 0, NULL, NULL);
    }
}

static int run(const struct command *command, struct reply *times)
{
    switch (command->tag) {
    case 23: case 24: case 25: return copy(command);
    case ENQUEUE_TAG: return enqueue(&command->launch, NULL);
    case 27: return time_launch(command, times);
    default: return set_on_kernel(command);
    }
}

int run_batch(struct reader *in, struct reply *reply)
{
    static bool last_has_failed;
    size_t count = read_array(in), done = 0;
    struct command *commands = count <= (size_t)(in->end - in->at) ? calloc(count + 1, sizeof *commands) : NULL;
    if (!commands) {
        last_has_failed = true;
        return CL_OUT_OF_HOST_MEMORY;
    }
    for (size_t i = 0; i < count; i++)
        commands[i] = read_command(in);
    uint64_t repeats = read_integer(in), within_ms = read_nil(in) ? UINT64_MAX : read_integer(in);
    bool is_chained = read_flag(in);
    int status = in->is_bad ? CL_INVALID_VALUE : is_chained && last_has_failed ? SKIPPED : CL_SUCCESS;
    struct reply times = {0};
    for (uint64_t began_ns = now_ns(); status == CL_SUCCESS && repeats--;) {
        for (done = 0; done < count && (status = run(&commands[done], &times)) == CL_SUCCESS;)
            done++;
        if ((now_ns() - began_ns) / 1000000 >= within_ms)
            break;
    }
    /* After a failure too: a program may free what the commands before it still use. */
    cl_int finished = cl.clFinish(opened.queue);
    status = status ?: finished;
    last_has_failed = status != CL_SUCCESS;
    add_number(reply, done);
    append(&reply->numbers, times.numbers.data, times.numbers.size);
    reply->number_count += times.number_count;
    free(times.numbers.data);
    free(commands);
    return status;
}
