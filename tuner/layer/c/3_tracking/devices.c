#include "devices.h"

#include <ctype.h>
#include <pthread.h>
#include <string.h>

#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Queues are remembered because a driver may take a lock of its own to answer any question. */
static struct map by_handle, by_queue;

/* Some drivers pad their strings with spaces. */
static void query_text(cl_device_id handle, cl_device_info property, char text[static 256])
{
    if (driver.clGetDeviceInfo(handle, property, 255, text, NULL) != CL_SUCCESS)
        text[0] = '\0';
    for (size_t length = strlen(text); length && isspace((unsigned char)text[length - 1]);)
        text[--length] = '\0';
    const char *start = text + strspn(text, " \t");
    memmove(text, start, strlen(start) + 1);
}

static void query_limits(struct device *device)
{
    /* A device has at least three axes, and refuses the query if there is no room for all. */
    size_t sides[16];
    bool has_sides = QUERY(clGetDeviceInfo, device->handle, CL_DEVICE_MAX_WORK_ITEM_SIZES, sides);
    for (size_t axis = 0; axis < 3; axis++)
        device->max_work_item_sizes[axis] = has_sides ? sides[axis] : SIZE_MAX;
    if (!QUERY(clGetDeviceInfo, device->handle, CL_DEVICE_MAX_WORK_GROUP_SIZE, device->max_work_group_size))
        device->max_work_group_size = SIZE_MAX;
}

static struct device *add(cl_device_id handle)
{
    struct device *device = allocate_zeroed(sizeof *device);
    device->handle = handle;
    query_text(handle, CL_DEVICE_NAME, device->name);
    query_text(handle, CL_DEVICE_VENDOR, device->vendor);
    query_text(handle, CL_DEVICE_VERSION, device->version);
    query_text(handle, CL_DRIVER_VERSION, device->driver_version);
    (void)QUERY(clGetDeviceInfo, handle, CL_DEVICE_MAX_COMPUTE_UNITS, device->compute_units);
    query_limits(device);
    device->event_times = session.uses_host_clock ? USELESS_TIMES : UNTRIED_TIMES;
    map_set(&by_handle, (uintptr_t)handle, device);
    return device;
}

struct device *known_device(cl_device_id handle)
{
    pthread_mutex_lock(&lock);
    struct device *device = map_get(&by_handle, (uintptr_t)handle) ?: add(handle);
    pthread_mutex_unlock(&lock);
    return device;
}

/* The queue itself is asked, since extensions have their own ways to make one. */
struct queue_info get_queue_info(cl_command_queue queue)
{
    pthread_mutex_lock(&lock);
    const struct queue_info *known = map_get(&by_queue, (uintptr_t)queue);
    struct queue_info info = known ? *known : (struct queue_info){0};
    pthread_mutex_unlock(&lock);
    cl_device_id handle;
    if (info.device || !QUERY(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, handle))
        return info;
    cl_command_queue_properties properties = 0;
    (void)QUERY(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, properties);
    info = (struct queue_info){
        known_device(handle), properties & QUEUE_RECORDABLE_QCOM, properties & CL_QUEUE_PROFILING_ENABLE,
    };
    pthread_mutex_lock(&lock);
    free(map_set(&by_queue, (uintptr_t)queue, copy_bytes(&info, sizeof info)));
    pthread_mutex_unlock(&lock);
    return info;
}

void forget_queue(cl_command_queue queue)
{
    pthread_mutex_lock(&lock);
    free(map_set(&by_queue, (uintptr_t)queue, NULL));
    pthread_mutex_unlock(&lock);
}
