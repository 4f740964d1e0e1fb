/* The devices that the program launches on, each with its part of the table. */
#pragma once

#include <stdbool.h>

#include "driver.h"
#include "map.h"

/* From cl_qcom_recordable_queues. */
enum { QUEUE_RECORDABLE_QCOM = 1 << 30 };

/* Never changed or freed once it has been returned. */
struct device {
    cl_device_id handle;
    char name[256], vendor[256], version[256], driver_version[256];
    cl_uint compute_units;
    /* Of a work group. SIZE_MAX where the driver does not tell. */
    size_t max_items, max_sides[3];

    struct map entries;
    /* The source of the rewrites, by the number of each piece. */
    struct map pieces;
    /* For a program's key and a kernel's name, its first rewrite. */
    struct map rewrites;
    /* For the same, or for a kernel's name alone, some entry. One that serves other shapes comes first. */
    struct map kernels;
    /* This driver's version as the table spells it, if any entry was tuned with it. */
    const char *driver_in_table;
    /* Some entry was tuned with another version. */
    bool has_other_driver;
    /* Some entries know their program only as a binary. */
    bool needs_binaries;
    /* Some entry has a batch modifier that this device takes. */
    bool has_modifiers;
};

struct device *known_device(cl_device_id handle);

struct queue_facts {
    /* NULL if the queue is not valid. */
    struct device *device;
    /* It only records its launches, and a replay may give them other arguments, offsets and sizes. */
    bool is_recordable;
};

struct queue_facts facts_of_queue(cl_command_queue queue);
