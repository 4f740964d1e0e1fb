#include "origin.h"

#include <unistd.h>

#include "../1_base/hash.h"
#include "../1_base/json.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "headers.h"

program_key key_of_binary(const unsigned char *binary, size_t size)
{
    /* PoCL's binary grows by each local size that it has compiled. Its header stays the same, and
       ends in a digest of source and options that reads like `AB/CDEF...`. */
    enum { POCL_DIGEST_SLASH = 38, POCL_HEADER_BYTES = 77 };
    if (size > POCL_HEADER_BYTES && memcmp(binary, "poclbin", 8) == 0 && binary[POCL_DIGEST_SLASH] == '/')
        size = POCL_HEADER_BYTES;
    return hash_bytes(0, binary, size) | 1;
}

bool options_allow_non_uniform(const char *options)
{
    return (strstr(options, "-cl-std=CL2") || strstr(options, "-cl-std=CL3") ||
            strstr(options, "-cl-arm-non-uniform-work-group-size")) &&
           !strstr(options, "-cl-uniform-work-group-size");
}

/* The key of one text with the files that it includes, which are added to `headers`. Zero if those are too
   many to know. */
static program_key take_text(const char *source, const char *options, bool *has_includes, char **headers)
{
    struct scan scan = scan_source(source, options);
    for (size_t i = 0; session.describes_launches && i < scan.header_count; i++) {
        SCOPED char *text = json_text(scan.headers[i].text);
        json_append(headers, format("{\"paths\": [%s], \"text\": %s}", scan.headers[i].paths, text));
    }
    *has_includes |= scan.has_includes || scan.header_count;
    free_scan(&scan);
    return scan.is_truncated ? 0 : as_source_key(scan.hash);
}

struct origin origin_of_source(const char *source, const char *options, size_t embedded_count,
                               const struct embedded_header *embedded)
{
    struct origin origin = {.allows_non_uniform = options_allow_non_uniform(options)};
    SCOPED char *headers = NULL, *given = NULL;
    program_key key = take_text(source, options, &origin.has_includes, &headers);
    uint64_t embedded_hash = 0;
    for (size_t i = 0; i < embedded_count; i++) {
        program_key part =
            embedded[i].text ? take_text(embedded[i].text, options, &origin.has_includes, &headers) : 0;
        if (!part)
            return origin;
        embedded_hash = hash_number(embedded_hash, part);
        SCOPED char *name = json_text(embedded[i].name), *text = json_text(embedded[i].text);
        json_append(&given, format("{\"paths\": [%s], \"text\": %s}", name, text));
    }
    origin.key = key ? as_source_key(key ^ embedded_hash) : 0;
    if (origin.key && session.describes_launches) {
        SCOPED char *working_folder = getcwd(NULL, 0), *folder = json_text(working_folder ?: "/"),
                    *text = json_text(source), *quoted_options = json_text(options);
        /* The folder is left out where it means nothing, so that equal programs are stored once. */
        origin.json = format("{\"type\": \"source\", \"options\": %s, \"folder\": %s, \"text\": %s,\n"
                             " \"headers\": [%s],\n \"embedded\": [%s]}\n",
                             quoted_options, headers ? folder : "\"/\"", text, headers ?: "", given ?: "");
    }
    return origin;
}

struct origin origin_of_link(const char *options, size_t part_count, const struct origin *parts)
{
    struct origin origin = {.allows_non_uniform = true};
    SCOPED char *listed = NULL, *quoted_options = json_text(options);
    uint64_t hash = hash_text(0, options);
    bool has_keys = true, has_json = part_count;
    for (size_t i = 0; i < part_count; i++) {
        hash = hash_number(hash, parts[i].key);
        has_keys &= parts[i].key != 0;
        origin.allows_non_uniform &= parts[i].allows_non_uniform;
        if ((has_json &= parts[i].json != NULL))
            json_append(&listed, format("%s", parts[i].json));
    }
    origin.key = has_keys ? as_source_key(hash) : 0;
    if (has_json)
        origin.json = format("{\"type\": \"linked\", \"options\": %s, \"parts\": [%s]}\n", quoted_options, listed);
    return origin;
}
