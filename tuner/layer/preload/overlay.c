#include "overlay.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../c/1_base/hash.h"
#include "landlock.h"
#include "paths.h"

enum { MOST_LINKS = 40 };

/* The copies lie under `upper`, each at its whole path. A file in `whiteouts` stands for one that is hidden. */
static char overlay[PATH_MAX], upper[PATH_MAX], whiteouts[PATH_MAX];

/* What the interception library writes is real. */
static const char *const OWN_SETTINGS[] = {"LWSTUNE_FILE_LOG", "LWSTUNE_CAPTURE", "LWSTUNE_ALIASES", "LWSTUNE_SOURCES"};
enum { OWN_COUNT = sizeof OWN_SETTINGS / sizeof *OWN_SETTINGS };
static char own[OWN_COUNT][PATH_MAX];

/* The calls that are made here come back through `redirect`, and must reach the real files. */
static __thread bool is_busy;

const char *as_seen(const char *path) { return is_within(path, upper) ? path + strlen(upper) : path; }

bool is_protected(const char *path)
{
    bool is_own = !*overlay || is_special(path) || is_within(path, overlay);
    for (size_t i = 0; i < OWN_COUNT; i++)
        is_own |= is_within(path, own[i]);
    return !is_own;
}

static void whiteout_of(char *result, const char *path)
{
    char name[24];
    snprintf(name, sizeof name, "/%016" PRIx64, hash_text(0, path));
    join(result, whiteouts, name);
}

void hide(const char *redirected)
{
    char whiteout[PATH_MAX];
    whiteout_of(whiteout, as_seen(redirected));
    if (*overlay)
        mkdir(whiteout, 0700);
}

/* Finds a path that has no links in its folders, and gives its type, or zero if there is no such file.
   `is_covered` says whether it or a folder above it is hidden. A folder that was merely copied is still the real one. */
static mode_t locate(char *result, const char *path, bool *is_covered)
{
    struct stat real, copy;
    whiteout_of(result, path);
    *is_covered = *is_covered || access(result, F_OK) == 0;
    bool has_real = !*is_covered && lstat(path, &real) == 0;
    bool has_copy = join(result, upper, path) && lstat(result, &copy) == 0;
    if (has_real && (!has_copy || S_ISDIR(copy.st_mode))) {
        join(result, "", path);
        return real.st_mode;
    }
    return has_copy ? copy.st_mode : 0;
}

/* Follows `rest` a name at a time, since a link may lead from a copy to a real file or back. Gives the file's type,
   or zero. If that file could be made, `result` is where; otherwise nothing can be made there. */
static mode_t resolve(char *result, char *rest, bool follows, bool *has_folder)
{
    char path[PATH_MAX] = "";
    mode_t type = S_IFDIR;
    bool is_covered = false;
    *has_folder = true;
    strcpy(result, "/");
    for (int links = 0; *(rest += strspn(rest, "/"));) {
        size_t length = strcspn(rest, "/"), end = strlen(path);
        bool is_last = !rest[length + strspn(rest + length, "/")];
        if (!S_ISDIR(type) || end + length + 2 > PATH_MAX || links > MOST_LINKS) {
            *has_folder = false;
            join(result, overlay, "/missing/missing");
            return 0;
        }
        if (length == 2 && strncmp(rest, "..", 2) == 0) {
            *(strrchr(path, '/') ?: path) = '\0';
            is_covered = false;
        } else if (length != 1 || *rest != '.') {
            snprintf(path + end, PATH_MAX - end, "/%.*s", (int)length, rest);
        }
        rest += length;
        if (*path && !is_protected(path) && (is_last || strcmp(path, "/dev") != 0)) {
            *has_folder = false;
            join(result, path, rest);
            return 0;
        }
        type = locate(result, *path ? path : "/", &is_covered);
        if (S_ISLNK(type) && (follows || !is_last)) {
            static __thread char target[PATH_MAX], longer[PATH_MAX];
            ssize_t size = readlink(result, target, PATH_MAX - 1);
            target[size > 0 ? size : 0] = '\0';
            links += size > 0 && join(longer, target, rest) ? 1 : MOST_LINKS + 1;
            rest = longer;
            path[*target == '/' ? 0 : end] = '\0';
            type = locate(result, *path ? path : "/", &is_covered);
        }
    }
    return type;
}

static void make_folders_above(char *copy)
{
    for (char *slash = copy + strlen(upper); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(copy, 0700);
        *slash = '/';
    }
}

static void copy_contents(const char *real, const char *copy, off_t most_bytes)
{
    char block[PATH_MAX];
    struct stat status;
    int from = open(real, O_RDONLY | O_CLOEXEC);
    bool is_open = from >= 0 && fstat(from, &status) == 0;
    int to = is_open ? open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, status.st_mode & 0777) : -1;
    for (ssize_t size; to >= 0 && most_bytes > 0 && (size = read(from, block, sizeof block)) > 0; most_bytes -= size)
        if (write(to, block, size < most_bytes ? size : most_bytes) < 0)
            break;
    close(from);
    close(to);
}

/* Turns the path of a real file into that of its copy. */
static void copy_up(char *path, mode_t type, off_t most_bytes)
{
    char target[PATH_MAX] = "";
    if (!join(path, upper, path))
        join(path, overlay, "/missing/missing");
    make_folders_above(path);
    if (S_ISDIR(type))
        mkdir(path, 0700);
    else if (S_ISREG(type))
        copy_contents(as_seen(path), path, most_bytes);
    else if (readlink(as_seen(path), target, sizeof target - 1) > 0)
        (void)!symlink(target, path);
}

static bool find(char *result, int folder, const char *path, enum use use, off_t most_bytes)
{
    char absolute[PATH_MAX];
    bool has_folder;
    if (!make_absolute(absolute, folder, path))
        return false;
    mode_t type = resolve(result, (char *)as_seen(absolute), !(use & NO_FOLLOW), &has_folder);
    bool is_real = as_seen(result) == result, is_data = S_ISREG(type) || S_ISDIR(type) || S_ISLNK(type);
    if (is_real && is_data && use & (CHANGE | REPLACE))
        copy_up(result, type, use & REPLACE ? 0 : most_bytes);
    else if (!type && has_folder && use & MAKE)
        make_folders_above(result);
    return true;
}

/* Each record of the list is a number of bytes to keep, or -1 to hide the file, and then a path. */
static void hide_listed(const char *list)
{
    char found[PATH_MAX], *path;
    int file = open(list, O_RDONLY | O_CLOEXEC);
    off_t size = lseek(file, 0, SEEK_END);
    char *records = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    for (char *at = records; records != MAP_FAILED && at < records + size; at += strlen(at) + 1) {
        off_t kept_bytes = strtoll(at, &path, 10);
        if (find(found, AT_FDCWD, path + 1, kept_bytes < 0 ? LOOK : CHANGE, kept_bytes) && kept_bytes < 0)
            hide(found);
    }
}

/* Only the run's first process makes the file. The interception library ends the group that it names. */
static void prepare_run(void)
{
    char path[PATH_MAX];
    join(path, overlay, "/group");
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return;
    setpgid(0, 0);
    if (getpgrp() == getpid())
        dprintf(file, "%d", (int)getpid());
    close(file);
    mkdir(upper, 0700);
    mkdir(whiteouts, 0700);
    hide_listed(getenv("LWSTUNE_HIDDEN") ?: "");
    const char *writable[OWN_COUNT + 3] = {overlay, "/dev", "/proc"};
    for (size_t i = 0; i < OWN_COUNT; i++)
        writable[3 + i] = own[i];
    forbid_writes_outside(writable, OWN_COUNT + 3);
}

static void read_path(char *result, const char *setting)
{
    if (!getenv(setting) || !realpath(getenv(setting), result))
        *result = '\0';
}

/* Another library's constructor may use a file before this one has run. */
__attribute__((constructor)) static void start(void)
{
    static bool has_started;
    if (has_started)
        return;
    has_started = is_busy = true;
    read_path(overlay, "LWSTUNE_OVERLAY");
    for (size_t i = 0; i < OWN_COUNT; i++)
        read_path(own[i], OWN_SETTINGS[i]);
    if (*overlay && join(upper, overlay, "/files") && join(whiteouts, overlay, "/hidden"))
        prepare_run();
    is_busy = false;
}

const char *redirect(int folder, const char *path, enum use use, char *room)
{
    if (is_busy || !path || !*path)
        return path;
    int cause = errno;
    start();
    is_busy = true;
    bool is_found = *overlay && find(room, folder, path, use, INT64_MAX);
    is_busy = false;
    errno = cause;
    return is_found ? room : path;
}

bool is_hidden(int folder, const char *name)
{
    char room[PATH_MAX];
    struct stat status;
    int cause = errno;
    const char *found = redirect(folder, name, NO_FOLLOW, room);
    bool is_gone = as_seen(found) != found && lstat(found, &status) != 0;
    errno = cause;
    return is_gone;
}
