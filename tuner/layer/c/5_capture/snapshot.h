/* A launch's program and arguments as they are just before it. */
#pragma once

#include "../3_tracking/launch.h"
#include "store.h"

/* Its arguments alone, without the contents of its memory. */
struct snapshot *outline_launch(const struct launch *launch);
void free_snapshot(struct snapshot *snapshot);

/* For a sub-buffer, its parent, with origin and length in `region`. Anything else encloses itself. */
cl_mem enclosing_memory(cl_mem handle, size_t region[static 2]);

/* Fields of JSON, as a capture stores them. `blobs` gets the code, and the origin if it has one. */
char *describe_inputs(const struct snapshot *snapshot);
char *describe_code(struct snapshot *snapshot, const struct launch *launch, struct blob *blobs[static 2]);

/* Enqueues the reads, behind whatever the launch itself waits for. Never blocks. */
struct snapshot *start_snapshot(const struct launch *launch, bool with_data);

bool is_snapshot_complete(const struct snapshot *snapshot);

/* Waits for the reads, stores the inputs or the reason why there are none, and frees the snapshot. */
void finish_snapshot(struct snapshot *snapshot, struct slot slot);
