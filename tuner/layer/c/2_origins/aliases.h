/* Remembers across runs which source a binary came from: a program that caches its binaries shows the source
   only once. tuner/layer/aliases.py keeps the folders small. */
#pragma once

#include "origin.h"

/* What is stored for a binary of this origin. The caller frees it. */
char *alias_to(const struct origin *origin);

/* Only a capture has the text, so only a capture stores it. */
void remember_origin(program_key binary, const struct origin *origin);

/* The text comes back only during a capture, and only if it is still stored. */
struct origin recall_origin(program_key binary);

/* Notes in the capture folder that both keys name one program. */
void store_program_key(program_key identity, program_key key);
