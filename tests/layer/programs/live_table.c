/* Linked into the library, this lets a program do to the table what a tuner inside it does. */
#include "../../../tuner/layer/c/5_apply/substitutes.h"

EXPORT void add(cl_device_id device, const char *text, size_t size) { add_to_table(known_device(device), text, size); }

EXPORT void keep_binary(cl_device_id device, uint64_t digest, const void *binary, size_t size)
{
    keep_rewrite_binary(known_device(device), digest, binary, size);
}
