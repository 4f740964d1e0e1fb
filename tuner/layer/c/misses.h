/* Says why launches missed, if that is asked for. tuner/layer/misses.py has the words for each code. */
#pragma once

#include "launch.h"

/* The other codes are numbers: those of `lwstune_refusal`. */
#define MISS_NO_ENTRY "no-entry"
#define MISS_OTHER_PROGRAM "other-program"
#define MISS_LEFT_ALONE "left-alone"
#define MISS_LIMITS "limits"
#define MISS_REWRITE "rewrite"

void note_miss(const struct launch *launch, const char *code);
