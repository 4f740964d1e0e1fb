#include "access.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "session.h"
#include "support.h"

static uid_t owner_of(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 ? status.st_uid : 0;
}

/* The table's owner decides what runs in any case. In a user namespace, root has another number. */
static bool has_trusted_owner(const char *path, const struct stat *status)
{
    uid_t owner = status->st_uid;
    bool is_androids = strcmp(path, "/data") == 0;
    return !owner || owner == geteuid() || owner == owner_of(session.table_path) || owner == owner_of("/") ||
           is_androids;
}

static bool others_can_write(const struct stat *status)
{
    bool has_own_group = status->st_gid == status->st_uid && status->st_uid;
    return !S_ISLNK(status->st_mode) && status->st_mode & (has_own_group ? S_IWOTH : S_IWOTH | S_IWGRP);
}

bool is_trusted_folder(const char *folder)
{
    SCOPED char *path = realpath(folder, NULL);
    struct stat status;
    for (bool is_above = false; path && stat(*path ? path : "/", &status) == 0; is_above = true) {
        if (!has_trusted_owner(path, &status) ||
            (others_can_write(&status) && !(is_above && status.st_mode & S_ISVTX)))
            return false;
        if (!*path)
            return true;
        *strrchr(path, '/') = '\0';
    }
    return false;
}

bool is_trusted(const char *path)
{
    const char *name = strrchr(path, '/');
    SCOPED char *folder = format("%.*s.", name ? (int)(name + 1 - path) : 0, path);
    struct stat status;
    return lstat(path, &status) == 0 && has_trusted_owner(path, &status) && !others_can_write(&status) &&
           is_trusted_folder(folder);
}
