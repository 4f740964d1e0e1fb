#include "devices.h"

#include <ctype.h>
#include <pthread.h>
#include <string.h>

#include "session.h"
#include "support.h"
#include "table.h"

static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
static struct device *_Atomic devices;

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

static struct device *find(cl_device_id handle)
{
    struct device *device = devices;
    while (device && device->handle != handle)
        device = device->next;
    return device;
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
    if (session.table_path)
        load_entries(device);
    device->next = devices;
    return devices = device;
}

struct device *device_of(cl_command_queue queue)
{
    cl_device_id handle;
    if (!QUERY(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, handle))
        return NULL;
    struct device *device = find(handle);
    if (!device) {
        pthread_mutex_lock(&adding);
        device = find(handle);
        device = device ? device : add(handle);
        pthread_mutex_unlock(&adding);
    }
    return device;
}
