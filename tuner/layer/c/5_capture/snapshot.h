/* A launch's program and arguments as they are just before it. */
#pragma once

#include "../3_tracking/launch.h"
#include "store.h"

/* Enqueues the reads, behind whatever the launch itself waits for. Never blocks. */
struct snapshot *start_snapshot(const struct launch *launch);

bool is_snapshot_complete(const struct snapshot *snapshot);

/* Waits for the reads, stores the inputs or the reason why there are none, and frees the snapshot. */
void finish_snapshot(struct snapshot *snapshot, struct slot slot);
