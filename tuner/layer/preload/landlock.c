#include "landlock.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Spelled out because the headers of many systems lack linux/landlock.h. */
enum { CREATE_RULESET = 444, ADD_RULE, RESTRICT_SELF, ASK_VERSION = 1, PATH_BENEATH = 1 };
enum { WRITE_FILE = 1 << 1, REMOVE_OR_MAKE = 0x1ff0, MOVE = 1 << 13, TRUNCATE = 1 << 14 };

struct __attribute__((packed)) rule {
    uint64_t allowed;
    int32_t file;
};

void forbid_writes_outside(const char *const *paths, size_t count)
{
    /* The first version forbids every move between folders. And a confined process could not load libraries
       through the tuner's descriptors, as it must if their folder has a path that a loader would split. */
    long version = syscall(CREATE_RULESET, NULL, 0, ASK_VERSION);
    if (version < 2 || strstr(getenv("LD_PRELOAD") ?: "", "/proc/"))
        return;
    uint64_t on_files = WRITE_FILE | (version > 2 ? TRUNCATE : 0), all = on_files | REMOVE_OR_MAKE | MOVE;
    int rules = syscall(CREATE_RULESET, &all, sizeof all, 0);
    for (size_t i = 0; i < count; i++) {
        struct stat status;
        int file = open(paths[i], O_PATH | O_CLOEXEC);
        if (fstat(file, &status) == 0)
            syscall(ADD_RULE, rules, PATH_BENEATH, &(struct rule){S_ISDIR(status.st_mode) ? all : on_files, file}, 0);
        close(file);
    }
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        syscall(RESTRICT_SELF, rules, 0);
    close(rules);
}
