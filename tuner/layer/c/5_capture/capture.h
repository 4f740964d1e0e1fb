/* Decides which of a kernel's many shapes and sets of scalars to store, and records them with their inputs. */
#pragma once

#include "../3_tracking/launch.h"
#include "store.h"

struct capture {
    /* What the launch is counted under: itself, or a stored launch that represents it. */
    struct slot slot;
    uint64_t kernel_id;
    bool is_stored;
    /* If not NULL, the launch must wait for it, and the caller must release it. */
    cl_event user_event;
};

/* It is the same in every run. `identity` is the first key of the launch's program. */
uint64_t launch_id(const struct launch *launch, program_key identity);

/* Its id in the list, or 0. The run that made the list may have known its program by another key. */
uint64_t listed_id(const char *ids, const struct launch *launch);

/* As JSON. */
char *describe_launch(const struct launch *launch, program_key identity);

/* Zero for any other kind of argument. */
uint64_t hash_of_scalar(const struct argument *argument);

struct capture capture_launch(const struct launch *launch);

/* Once the driver has accepted it. */
void commit_capture(const struct launch *launch, const struct capture *capture);
