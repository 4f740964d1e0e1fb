/* Writes the capture folder, which many threads and processes may share. Every step leaves it readable,
   since the program may be killed at any time. docs/unmodified-programs.md gives the format. */
#pragma once

#include "keys.h"

#define OVER_LIMIT "the capture would pass its size limit; raise it with --max-mib"

/* The place for one set of inputs of one distinct launch. */
struct slot {
    uint64_t launch, scalars;
};

struct blob {
    void *data;
    size_t size;
    char name[40];
};

/* Names the blob after its contents, and returns it. */
struct blob *name_blob(struct blob *blob);

/* Whether this process has already found that there is nothing to record for the slot. */
bool is_settled(struct slot slot);

/* True for one caller only, who must then fill the slot or give it up. */
bool claim_slot(struct slot slot, const char *launch_json);

/* Returns why nothing was stored, or NULL. */
const char *fill_slot(struct slot slot, const char *json_fields, struct blob *const *blobs,
                      size_t blob_count);
void give_up_slot(struct slot slot, const char *reason);

void count_launch(uint64_t launch);
void store_program_key(program_key identity, program_key key);
