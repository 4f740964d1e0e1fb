#include "keys.h"

#include "hash.h"

program_key key_of_binary(const unsigned char *binary, size_t size)
{
    /* PoCL's binary grows by each local size that it has compiled. Its header stays the same, and
       ends in a digest of source and options that reads like `AB/CDEF...`. */
    enum { POCL_DIGEST_SLASH = 38, POCL_HEADER_BYTES = 77 };
    if (size > POCL_HEADER_BYTES && memcmp(binary, "poclbin", 8) == 0 && binary[POCL_DIGEST_SLASH] == '/')
        size = POCL_HEADER_BYTES;
    return hash_bytes(0, binary, size) | 1;
}
