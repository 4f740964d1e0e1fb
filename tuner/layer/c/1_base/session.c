#include "session.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"
#include "support.h"

struct driver driver;
struct session session;

static struct counters own_counters;

/* A copy, since the program may change its environment later. */
static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? checked(strdup(value)) : NULL;
}

static struct counters *shared_counters(const char *path)
{
    void *mapped = MAP_FAILED;
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        return NULL;
    if (lseek(file, 0, SEEK_END) == sizeof(struct counters))
        mapped = mmap(NULL, sizeof(struct counters), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return mapped == MAP_FAILED ? NULL : mapped;
}

static uint64_t thread_time_ns(void)
{
    struct timespec time = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

void start_session(void)
{
    const char *limit = getenv("LWSTUNE_CAPTURE_LIMIT");
    const char *run = getenv("LWSTUNE_CAPTURE_RUN"), *window = getenv("LWSTUNE_CAPTURE_WINDOW");
    struct counters *shared = shared_counters(getenv("LWSTUNE_COUNTERS"));
    session = (struct session){
        .table_path = setting("LWSTUNE_LAYER_TABLE"),
        .capture_folder = setting("LWSTUNE_CAPTURE"),
        .alias_folder = setting("LWSTUNE_ALIASES"),
        .source_folder = setting("LWSTUNE_SOURCES"),
        .binary_folder = setting("LWSTUNE_BINARIES"),
        .capture_run = run ? strtoull(run, NULL, 16) : 0,
        .capture_limit_bytes = limit ? strtoull(limit, NULL, 10) : UINT64_MAX,
        .window_end = UINT64_MAX,
        .window_counts_launches = window && *window == '#',
        .stores_every_shape = getenv("LWSTUNE_CAPTURE_EVERY_SHAPE"),
        .profile_path = setting("LWSTUNE_PROFILE"),
        .miss_path = setting("LWSTUNE_MISSES"),
        .digest_path = setting("LWSTUNE_DIGESTS"),
        .padding_path = setting("LWSTUNE_PADDING"),
        .last_launches = setting("LWSTUNE_DIGEST_ARGUMENTS"),
        .started_ns = now_ns() - thread_time_ns(),
        .size_log_path = setting("LWSTUNE_SIZE_LOG"),
        .first_sizes_path = setting("LWSTUNE_FIRST_SIZES"),
        .launches_with_data = setting("LWSTUNE_CAPTURE_DATA"),
        .tuner_address = setting("LWSTUNE_TUNER"),
        .wants_report = !shared && strcmp(getenv("LWSTUNE_REPORT") ?: "", "1") == 0,
        .is_dry_run = getenv("LWSTUNE_DRY"),
        .uses_host_clock = getenv("LWSTUNE_HOST_CLOCK"),
        .reuses_builds = getenv("LWSTUNE_REUSE_BUILDS"),
        .paired_launches = strtoull(getenv("LWSTUNE_PAIRED") ?: "0", NULL, 10),
        .counters = shared ? shared : &own_counters,
    };
    session.describes_launches = session.capture_folder || session.tuner_address;
    session.times_launches = session.profile_path || session.tuner_address;
    if (window && *window)
        sscanf(window + 1, "%" SCNu64 " %" SCNu64, &session.window_start, &session.window_end);
    session.counters->processes++;
}

void warn_once(enum warning warning, const char *pattern, ...)
{
    uint64_t bit = (uint64_t)1 << warning;
    if (atomic_fetch_or(&session.counters->warnings_given, bit) & bit)
        return;
    char message[1024];
    va_list values;
    va_start(values, pattern);
    vsnprintf(message, sizeof message, pattern, values);
    va_end(values);
    SCOPED char *line = format("lwstune: %s\n", message);
    write_all(STDERR_FILENO, line, strlen(line));
}

bool check_write(bool success)
{
    int cause = errno;
    if (!success) {
        session.counters->write_error = cause;
        warn_once(CAPTURE_UNWRITABLE, "cannot write to %s: %s. The capture is incomplete",
                  session.capture_folder, strerror(cause));
    }
    errno = cause;
    return success;
}
