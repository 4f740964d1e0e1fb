/* Knows shared virtual memory from the host's own, while reads are digested. */
#pragma once

#include <stdbool.h>

bool is_in_svm(const void *address);
