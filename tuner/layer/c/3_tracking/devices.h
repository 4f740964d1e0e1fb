/* Tracks the devices and command queues that the program launches on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../1_base/driver.h"

/* From cl_qcom_recordable_queues. */
enum { QUEUE_RECORDABLE_QCOM = 1 << 30 };

enum event_times { UNTRIED_TIMES, SOUND_TIMES, USELESS_TIMES };

/* Never freed. */
struct device {
    cl_device_id handle;
    char name[256], vendor[256], version[256], driver_version[256];
    cl_uint compute_units;
    /* Of a work group. SIZE_MAX where the driver does not tell. */
    size_t max_work_group_size, max_work_item_sizes[3];
    /* It has run a launch whose local size was all zeros. */
    _Atomic bool takes_zero_size;
    /* What the first timed launches showed, and the start of the latest of them. */
    _Atomic enum event_times event_times;
    _Atomic uint64_t tried_start_ns;

    /* NULL until `load_table` sets it. Kept here so that a launch needs no search for it. */
    const struct table *_Atomic table;
};

struct device *known_device(cl_device_id handle);

struct queue_info {
    /* NULL if the queue is not valid. */
    struct device *device;
    /* It only records its launches, and a replay may give them other arguments, offsets and sizes. */
    bool is_recordable;
    /* Its events have times. */
    bool is_timeable;
};

struct queue_info get_queue_info(cl_command_queue queue);

/* If the queue lives on, its next launch asks the driver again. */
void forget_queue(cl_command_queue queue);
