/* Writes the capture folder, which many threads and processes may share. Every step leaves it readable,
   since the program may be killed at any time. docs/reference/capture-format.md gives the format. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../3_tracking/skips.h"

/* The place for one set of inputs of one distinct launch, in this run. */
struct slot {
    uint64_t launch, scalars;
};

struct blob {
    void *data;
    size_t size;
    char name[40];
};

/* Names the blob after its contents, and returns it. One that was not read is named by its size. */
struct blob *name_blob(struct blob *blob);

/* Whether this process has already found that there is nothing to record for the slot. */
bool is_done(struct slot slot);

/* True for one caller only, who must then fill the slot or give it up. */
bool claim_slot(struct slot slot, const char *launch_json, bool is_frequent);

/* Records the launch, and why these inputs cannot be stored. Others may still be. */
void skip_slot(struct slot slot, const char *launch_json, const char *reason);

/* Returns why nothing was stored, or NULL. */
const char *fill_slot(struct slot slot, const char *json_fields, struct blob *const *blobs,
                      size_t blob_count);

/* This process then tries no further inputs of the launch, since reading them is costly. */
void abandon_slot(struct slot slot, const char *reason);

void count_launch(uint64_t launch);
void store_varying(uint64_t launch, size_t index);
