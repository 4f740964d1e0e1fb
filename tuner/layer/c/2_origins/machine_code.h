/* Tells whether two binaries hold the same code, on a driver whose bytes differ from one build to the next. */
#pragma once

#include "origin.h"

/* A binary key that leaves out what cannot change a result. For most drivers it is `key_of_binary`. */
program_key key_of_machine_code(const unsigned char *binary, size_t size);
