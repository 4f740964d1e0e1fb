#include "aliases.h"

#include <inttypes.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "../1_base/access.h"
#include "../1_base/session.h"
#include "../1_base/support.h"

#define NON_UNIFORM " non-uniform"

static char *path_in(const char *folder, program_key key) { return format("%s/%016" PRIx64, folder, key); }

/* The files that were used longest ago are the first to be cleared away. */
static bool mark_as_used(const char *path) { return utimes(path, NULL) == 0; }

/* The first release stored the key as the target of a symbolic link. */
static char *read_alias(const char *path)
{
    char target[17] = "";
    size_t size;
    if (!is_trusted(path))
        return NULL;
    return readlink(path, target, 16) == 16 ? format("%s", target) : read_file(path, &size);
}

char *alias_to(const struct origin *origin)
{
    return format("%016" PRIx64 "%s", origin->key, origin->allows_non_uniform ? NON_UNIFORM : "");
}

/* A write fails if the folder is read-only or the disk is full; neither calls for action. */
void remember_origin(program_key binary, const struct origin *origin)
{
    if (session.capture_folder && session.source_folder && origin->json && is_trusted_folder(session.source_folder)) {
        SCOPED char *path = path_in(session.source_folder, origin->key);
        if (!mark_as_used(path))
            write_file(path, origin->json, strlen(origin->json));
    }
    if (session.alias_folder && is_trusted_folder(session.alias_folder)) {
        SCOPED char *path = path_in(session.alias_folder, binary), *known = read_alias(path), *alias = alias_to(origin);
        if (!known || strcmp(known, alias) != 0)
            write_file(path, alias, strlen(alias));
    }
}

struct origin recall_origin(program_key binary)
{
    SCOPED char *path = session.alias_folder ? path_in(session.alias_folder, binary) : NULL;
    SCOPED char *alias = path ? read_alias(path) : NULL;
    if (!alias || strspn(alias, "0123456789abcdef") != 16)
        return (struct origin){0};
    struct origin origin = {
        .key = as_source_key(strtoull(alias, NULL, 16)),
        .allows_non_uniform = strcmp(alias + 16, NON_UNIFORM) == 0,
    };
    if (session.source_folder) {
        SCOPED char *source_path = path_in(session.source_folder, origin.key);
        size_t size;
        mark_as_used(path);
        mark_as_used(source_path);
        origin.json = session.describes_launches && is_trusted(source_path) ? read_file(source_path, &size) : NULL;
    }
    return origin;
}

void store_program_key(program_key identity, program_key key)
{
    SCOPED char *path = format("%s/keys/%016" PRIx64 "-%016" PRIx64, session.capture_folder, identity, key);
    check_write(append_to_file(path, "", 0));
}
