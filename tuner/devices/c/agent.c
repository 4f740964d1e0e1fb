#include "agent.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "wire.h"

enum { PIECE_BYTES = 1 << 16, SETTING_UP_S = 600 };

static const char *own_folder;

static bool is_dots(const char *name) { return strcmp(name, ".") == 0 || strcmp(name, "..") == 0; }

static DIR *open_folder(int parent, const char *name, int flags)
{
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | flags);
    return folder < 0 ? NULL : fdopendir(folder);
}

/* It follows no link. */
static bool remove_tree(int parent, const char *name)
{
    DIR *folder = open_folder(parent, name, O_NOFOLLOW);
    for (struct dirent *item; folder && (item = readdir(folder));)
        if (!is_dots(item->d_name))
            remove_tree(dirfd(folder), item->d_name);
    if (folder)
        closedir(folder);
    return unlinkat(parent, name, folder ? AT_REMOVEDIR : 0) == 0 || errno == ENOENT;
}

/* The lock is on the folder itself. Android lets its shell make no named pipe, which would serve too. */
static int lock_folder(int parent, const char *name, int how)
{
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), result = -1;
    while (folder >= 0 && (result = flock(folder, how)) != 0 && errno == EINTR)
        continue;
    if (folder >= 0 && result != 0)
        close(folder);
    return result == 0 ? folder : -1;
}

void outlast_agent(const char *folder) { lock_folder(AT_FDCWD, folder, LOCK_SH); }

static bool is_named_by_us(const char *name)
{
    return strncmp(name, "lwstune-", 8) == 0 && strspn(name + 8, "0123456789abcdef") == 16 && !name[24];
}

/* A reboot ends an agent before it can clear up. A new folder may be waiting for its agent. */
static void clear_leftovers(int own)
{
    DIR *parent = open_folder(own, "..", 0);
    struct stat status;
    for (struct dirent *item; parent && (item = readdir(parent));) {
        int lock = is_named_by_us(item->d_name) ? lock_folder(dirfd(parent), item->d_name, LOCK_EX | LOCK_NB) : -1;
        if (lock < 0)
            continue;
        if (fstat(lock, &status) == 0 && status.st_uid == geteuid() &&
            (faccessat(lock, "kept", F_OK, 0) == 0 || llabs(time(NULL) - status.st_mtime) > SETTING_UP_S))
            remove_tree(dirfd(parent), item->d_name);
        close(lock);
    }
    if (parent)
        closedir(parent);
}

static bool closed(int file, bool success)
{
    int cause = errno;
    if (file >= 0 && close(file) != 0 && success)
        return false;
    errno = cause;
    return success;
}

static bool put_file(const char *path, struct reader *in)
{
    uint64_t offset = read_integer(in);
    struct bytes left = read_bytes(in);
    mode_t mode = read_integer(in);
    bool is_durable = read_flag(in);
    int file = in->is_bad ? -1 : open(path, O_WRONLY | O_CREAT | (offset ? 0 : O_TRUNC), mode);
    for (ssize_t size; file >= 0 && left.size; offset += size) {
        if ((size = pwrite(file, left.data, left.size, offset)) <= 0)
            return closed(file, false);
        left = (struct bytes){(const char *)left.data + size, left.size - size};
    }
    if (file >= 0)
        fchmod(file, mode);
    return closed(file, file >= 0 && (!is_durable || fsync(file) == 0));
}

/* Files under /proc and /sys have no size, so it reads until they end. */
static bool get_file(const char *path, struct reader *in, struct reply *reply)
{
    uint64_t offset = read_integer(in);
    size_t wanted = read_size(in), filled = 0;
    char *data = extend(&reply->data, wanted);
    int file = data ? open(path, O_RDONLY | O_NONBLOCK) : -1;
    ssize_t size = file < 0 ? -1 : 0;
    while (file >= 0 && filled < wanted && (size = pread(file, data + filled, wanted - filled, offset + filled)) > 0)
        filled += size;
    reply->data.size = filled;
    return closed(file, size >= 0);
}

static bool list_folder(const char *path, struct reply *reply)
{
    DIR *folder = open_folder(AT_FDCWD, path, 0);
    struct stat status;
    for (struct dirent *item; folder && (item = readdir(folder));) {
        if (is_dots(item->d_name) || fstatat(dirfd(folder), item->d_name, &status, 0) != 0)
            continue;
        append(&reply->data, item->d_name, strlen(item->d_name) + 1);
        add_number(reply, status.st_mode);
        add_number(reply, status.st_size);
    }
    return folder && closedir(folder) == 0;
}

static bool examine(const char *path, struct reply *reply)
{
    struct stat status;
    char real[PATH_MAX];
    if (stat(path, &status) != 0 || !realpath(path, real))
        return false;
    add_number(reply, status.st_mode);
    add_number(reply, status.st_size);
    add_number(reply, status.st_ino);
    add_number(reply, status.st_mtim.tv_sec * 1000000000ull + status.st_mtim.tv_nsec);
    add_number(reply, status.st_ctim.tv_sec * 1000000000ull + status.st_ctim.tv_nsec);
    append(&reply->data, real, strlen(real));
    return true;
}

/* An FNV-1a hash of the file, and whether it holds a text whose first byte occurs once in it. */
static bool scan(const char *path, struct bytes sought, struct reply *reply)
{
    static unsigned char piece[PIECE_BYTES];
    const unsigned char *text = sought.data;
    uint64_t hash = 0xcbf29ce484222325;
    size_t matched = 0;
    int file = open(path, O_RDONLY | O_NONBLOCK);
    ssize_t size = -1;
    while (file >= 0 && (size = read(file, piece, sizeof piece)) > 0) {
        for (ssize_t i = 0; i < size; i++) {
            hash = (hash ^ piece[i]) * 0x100000001b3;
            if (matched < sought.size)
                matched = piece[i] == text[matched] ? matched + 1 : piece[i] == text[0];
        }
    }
    add_number(reply, hash);
    add_number(reply, matched == sought.size);
    return closed(file, size == 0);
}

/* What is replaced keeps its owner, where this user may see to that. */
static bool move_over(const char *path, const char *target)
{
    struct stat old;
    if (stat(target, &old) == 0 && chown(path, old.st_uid, old.st_gid) != 0 && errno != EPERM)
        return false;
    return rename(path, target) == 0;
}

static bool move(const char *path, struct reader *in)
{
    char *target = read_text(in);
    bool success = !in->is_bad && move_over(path, target);
    free(target);
    return success;
}

static bool answer_about(const char *path, uint64_t tag, struct reader *in, struct reply *reply)
{
    errno = EINVAL;
    switch (in->is_bad ? 0 : tag) {
    case 42: return put_file(path, in);
    case 43: return get_file(path, in, reply);
    case 44: return list_folder(path, reply);
    case 45: return examine(path, reply);
    case 46: return scan(path, read_bytes(in), reply);
    case 47: return mkdir(path, 0700) == 0 || errno == EEXIST;
    case 48: return remove_tree(AT_FDCWD, path);
    case 49: return move(path, in);
    default: return false;
    }
}

static int answer(struct reader *in, struct reply *reply)
{
    uint64_t tag = read_tag(in);
    bool success;
    if (tag == 40) {
        struct statvfs disk = {0};
        success = statvfs(own_folder, &disk) == 0;
        add_number(reply, now_ns());
        add_number(reply, (uint64_t)disk.f_bavail * disk.f_frsize);
    } else if (tag == 41) {
        pid_t group = read_integer(in);
        errno = EINVAL;
        success = group > 1 && kill(-group, read_integer(in)) == 0;
    } else {
        char *path = read_text(in);
        success = answer_about(path, tag, in, reply);
        int cause = errno;
        free(path);
        errno = cause;
    }
    if (success)
        return 0;
    int cause = errno;
    reply->data.size = 0;
    append(&reply->data, strerror(cause), strlen(strerror(cause)));
    return -cause;
}

static void interrupt(int number) { is_interrupted = number; }

int keep_folder(const char *folder, int patience_ms)
{
    int lock = lock_folder(AT_FDCWD, own_folder = folder, LOCK_EX);
    if (lock < 0) {
        fprintf(stderr, "cannot lock %s: %s\n", folder, strerror(errno));
    } else {
        signal(SIGPIPE, SIG_IGN);
        signal(SIGXFSZ, SIG_IGN);
        signal(SIGHUP, interrupt);
        signal(SIGTERM, interrupt);
        close(openat(lock, "kept", O_WRONLY | O_CREAT, 0600));
        clear_leftovers(lock);
        serve(STDOUT_FILENO, answer, patience_ms);
        /* This ends the runners and the program, which may write a little more as they go. */
        close(lock);
    }
    for (int tries = 0; tries < 50 && !remove_tree(AT_FDCWD, folder); tries++)
        usleep(100000);
    return lock < 0;
}
