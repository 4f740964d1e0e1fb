/* Records a launch and its inputs. */
#pragma once

#include "launch.h"
#include "store.h"

struct capture {
    /* What the launch is counted under: itself, or a stored launch that stands in for it. */
    struct slot slot;
    uint64_t kernel_id;
    bool is_stored;
    /* If not NULL, the launch must wait for it, and the caller must release it. */
    cl_event gate;
};

struct capture capture_launch(const struct launch *launch);

/* Once the driver has accepted it. */
void confirm_launch(const struct launch *launch, const struct capture *capture);
