/* Functions that a program gets by asking for their address. */
#pragma once

/* The hook called `name`, if it leads to `function`. Else `function`. */
void *hook_or(const char *name, void *function);
