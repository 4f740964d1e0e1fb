/* Decides which of a kernel's many shapes and sets of scalars a capture stores. */
#pragma once

#include "launch.h"
#include "store.h"

/* For a launch whose shape is not to be stored, the id of a stored one that is like it. Otherwise its own. */
uint64_t stand_in_for(const struct launch *launch, uint64_t kernel_id, uint64_t id);

/* For a stored shape that the driver has accepted. It also notes which of its scalars vary. */
void note_stored(const struct launch *launch, uint64_t kernel_id, uint64_t id);

/* True once, when a set of scalars has come so often that it is worth storing beside the first few. */
bool has_become_frequent(struct slot slot);
