/* Joins the host to whichever process of a program has paused at a launch. */
#pragma once

#include <stdbool.h>

/* With `lets_wait`, a process that comes while the host is busy waits for it. Otherwise it is sent on at once. */
int relay(const char *name, bool lets_wait);
