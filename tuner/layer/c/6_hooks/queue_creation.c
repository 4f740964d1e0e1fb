#include "queue_creation.h"

#include <pthread.h>

#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../4_measure/event_times.h"
#include "../5_apply/table.h"

/* Events outlive the program's last reference to their queue, so the records of this many released ones are kept. */
enum { MAX_RELEASED = 256 };

/* A queue that profiles although the program did not ask for that. */
struct profiled_queue {
    size_t references;
    /* The list of properties that the program gave, with the zero at its end. */
    size_t given_bytes;
    cl_queue_properties given[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map profiled;
static _Atomic bool has_profiled;

/* A queue that records, or that is on the device, is left as the program made it. */
static bool needs_profiling(cl_device_id device, cl_command_queue_properties flags)
{
    if (!device || flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE | QUEUE_RECORDABLE_QCOM))
        return false;
    struct device *known = known_device(device);
    return known->event_times != USELESS_TIMES && (session.times_launches || load_table(known)->needs_times);
}

/* The driver may have used the handle before, so this also drops what was known of it. */
static cl_command_queue created(cl_command_queue queue, struct profiled_queue *record)
{
    forget_queue(queue);
    pthread_mutex_lock(&lock);
    free(map_set(&profiled, (uintptr_t)queue, record));
    has_profiled = profiled.count;
    pthread_mutex_unlock(&lock);
    return queue;
}

static struct profiled_queue *new_record(const cl_queue_properties *given, size_t given_bytes)
{
    struct profiled_queue *record = allocate_zeroed(sizeof *record + given_bytes);
    *record = (struct profiled_queue){1, given_bytes};
    if (given)
        memcpy(record->given, given, given_bytes);
    return record;
}

/* If the driver makes this one and has just refused another, it was the profiling that it refused. */
static cl_command_queue created_as_asked(cl_command_queue queue, cl_device_id device, bool after_refusal)
{
    if (queue && after_refusal)
        give_up_event_times(known_device(device));
    return created(queue, NULL);
}

cl_command_queue hook_clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties flags,
                                           cl_int *error)
{
    cl_command_queue queue;
    bool is_needed = needs_profiling(device, flags);
    if (is_needed && (queue = driver.clCreateCommandQueue(context, device, flags | CL_QUEUE_PROFILING_ENABLE, error)))
        return created(queue, new_record(NULL, 0));
    return created_as_asked(driver.clCreateCommandQueue(context, device, flags, error), device, is_needed);
}

static cl_command_queue create_with_list(__typeof__(clCreateCommandQueueWithProperties) *create, cl_context context,
                                         cl_device_id device, const cl_queue_properties *given, cl_int *error)
{
    size_t length = 0, flags_at = 0;
    for (; given && given[length]; length += 2)
        if (given[length] == CL_QUEUE_PROPERTIES)
            flags_at = length + 1;
    cl_queue_properties changed[length + 3];
    memset(changed, 0, sizeof changed);
    if (given)
        memcpy(changed, given, length * sizeof *given);
    if (!flags_at) {
        changed[length] = CL_QUEUE_PROPERTIES;
        flags_at = length + 1;
    }
    bool is_needed = needs_profiling(device, changed[flags_at]);
    changed[flags_at] |= CL_QUEUE_PROFILING_ENABLE;
    cl_command_queue queue = is_needed ? create(context, device, changed, error) : NULL;
    if (queue)
        return created(queue, new_record(given, given ? (length + 1) * sizeof *given : 0));
    return created_as_asked(create(context, device, given, error), device, is_needed);
}

cl_command_queue hook_clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                         const cl_queue_properties *given, cl_int *error)
{
    return create_with_list(driver.clCreateCommandQueueWithProperties, context, device, given, error);
}

cl_command_queue hook_clCreateCommandQueueWithPropertiesKHR(cl_context context, cl_device_id device,
                                                            const cl_queue_properties *given, cl_int *error)
{
    return create_with_list(driver.clCreateCommandQueueWithPropertiesKHR, context, device, given, error);
}

cl_int hook_clRetainCommandQueue(cl_command_queue queue)
{
    pthread_mutex_lock(&lock);
    struct profiled_queue *record = map_get(&profiled, (uintptr_t)queue);
    if (record)
        record->references++;
    pthread_mutex_unlock(&lock);
    return driver.clRetainCommandQueue(queue);
}

void note_queue_release(cl_command_queue queue)
{
    static cl_command_queue released[MAX_RELEASED];
    static size_t next;
    pthread_mutex_lock(&lock);
    struct profiled_queue *record = map_get(&profiled, (uintptr_t)queue);
    if (record && record->references && --record->references == 0) {
        const struct profiled_queue *oldest = map_get(&profiled, (uintptr_t)released[next]);
        if (oldest && oldest != record && !oldest->references)
            free(map_set(&profiled, (uintptr_t)released[next], NULL));
        released[next] = queue;
        next = (next + 1) % MAX_RELEASED;
    }
    pthread_mutex_unlock(&lock);
}

/* A copy to free, or NULL if the queue is as the program made it. */
static struct profiled_queue *record_of(cl_command_queue queue)
{
    pthread_mutex_lock(&lock);
    const struct profiled_queue *record = map_get(&profiled, (uintptr_t)queue);
    struct profiled_queue *copy = record ? copy_bytes(record, sizeof *record + record->given_bytes) : NULL;
    pthread_mutex_unlock(&lock);
    return copy;
}

static cl_int answer_with_given(cl_command_queue queue, const struct profiled_queue *record, size_t size, void *value,
                                size_t *needed)
{
    /* Before OpenCL 3.0 there is no such query. */
    size_t own_size;
    cl_int error = driver.clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, 0, NULL, &own_size);
    if (error != CL_SUCCESS)
        return error;
    if (value && size < record->given_bytes)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, record->given, record->given_bytes);
    if (needed)
        *needed = record->given_bytes;
    return CL_SUCCESS;
}

cl_int hook_clGetCommandQueueInfo(cl_command_queue queue, cl_command_queue_info property, size_t size, void *value,
                                  size_t *needed)
{
    bool could_tell = property == CL_QUEUE_PROPERTIES || property == CL_QUEUE_PROPERTIES_ARRAY;
    SCOPED struct profiled_queue *record = could_tell ? record_of(queue) : NULL;
    if (record && property == CL_QUEUE_PROPERTIES_ARRAY)
        return answer_with_given(queue, record, size, value, needed);
    cl_int error = driver.clGetCommandQueueInfo(queue, property, size, value, needed);
    if (record && value && error == CL_SUCCESS)
        *(cl_command_queue_properties *)value &= ~CL_QUEUE_PROFILING_ENABLE;
    return error;
}

/* From OpenCL 1.0. A program that turns profiling on or off has the queue as it asked from then on. */
cl_int hook_clSetCommandQueueProperty(cl_command_queue queue, cl_command_queue_properties flags, cl_bool enable,
                                      cl_command_queue_properties *earlier)
{
    SCOPED struct profiled_queue *record = record_of(queue);
    cl_int error = driver.clSetCommandQueueProperty(queue, flags, enable, earlier);
    if (error == CL_SUCCESS && record && earlier)
        *earlier &= ~CL_QUEUE_PROFILING_ENABLE;
    if (error == CL_SUCCESS && flags & CL_QUEUE_PROFILING_ENABLE)
        created(queue, NULL);
    return error;
}

cl_int hook_clGetEventProfilingInfo(cl_event event, cl_profiling_info property, size_t size, void *value,
                                    size_t *needed)
{
    cl_command_queue queue;
    SCOPED struct profiled_queue *record =
        has_profiled && QUERY(clGetEventInfo, event, CL_EVENT_COMMAND_QUEUE, queue) ? record_of(queue) : NULL;
    return record ? CL_PROFILING_INFO_NOT_AVAILABLE
                  : driver.clGetEventProfilingInfo(event, property, size, value, needed);
}
