#include "source_search.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "../1_base/support.h"
#include "aliases.h"
#include "machine_code.h"

enum { SAMPLES = 16, SAMPLE_BYTES = 24, KEY_DIGITS = 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* `wanted` has a word for each binary: the key of its program and that of its machine code, joined by a dash. */
static char *log_path, *overlay, *wanted;

static char *setting(const char *name) { return getenv(name) ? format("%s", getenv(name)) : NULL; }

__attribute__((constructor)) static void read_settings(void)
{
    log_path = setting("LWSTUNE_FILE_LOG");
    overlay = setting("LWSTUNE_OVERLAY");
    wanted = setting("LWSTUNE_WANTED");
}

bool is_searching_for_sources(void) { return log_path && overlay && wanted; }

static void append(const char *record) { append_to_file(log_path, record, strlen(record) + 1); }

void log_loading(void)
{
    if (log_path)
        append("loading");
}

/* Padding would be found in any file. */
static bool is_varied(const unsigned char *sample)
{
    size_t distinct = 0;
    for (size_t i = 0; i < SAMPLE_BYTES; i++)
        distinct += !memchr(sample, sample[i], i);
    return distinct > SAMPLE_BYTES / 2;
}

/* The file is found by samples, since a database stores a binary in pieces. */
void log_unknown_binary(program_key identity, const unsigned char *binary, size_t size)
{
    if (!log_path || overlay)
        return;
    char samples[SAMPLES * (2 * SAMPLE_BYTES + 1) + 1] = "", *end = samples;
    for (size_t taken = 0, at = 0; taken < SAMPLES && at + SAMPLE_BYTES <= size; at++) {
        if (!is_varied(binary + at))
            continue;
        *end++ = ' ';
        for (size_t i = 0; i < SAMPLE_BYTES; i++)
            end += sprintf(end, "%02x", binary[at + i]);
        at += size / SAMPLES;
        taken++;
    }
    SCOPED char *record = format("loaded %016" PRIx64 " %016" PRIx64 " %016" PRIx64 " %zu%s", identity,
                                 key_of_binary(binary, size), key_of_machine_code(binary, size), size, samples);
    append(record);
}

static void strike_off(program_key key)
{
    SCOPED char *digits = format("%016" PRIx64, key);
    for (char *found; (found = strstr(wanted, digits));)
        memset(found[KEY_DIGITS] == '-' ? found : found - KEY_DIGITS - 1, ' ', 2 * KEY_DIGITS + 1);
}

/* The whole group, so that no script goes on to its next step. preload/overlay.c has made it. */
static void end_run(void)
{
    SCOPED char *path = format("%s/group", overlay);
    size_t size;
    SCOPED char *group = read_file(path, &size);
    if (group && atoi(group) > 1)
        kill(-atoi(group), SIGKILL);
    raise(SIGKILL);
}

void log_built_binary(const struct origin *origin, const unsigned char *binary, size_t size)
{
    if (!is_searching_for_sources() || !origin->json)
        return;
    program_key code = key_of_machine_code(binary, size);
    SCOPED char *alias = alias_to(origin), *record = format("built %016" PRIx64 " %016" PRIx64 " %s\n%s",
                                                            key_of_binary(binary, size), code, alias, origin->json);
    pthread_mutex_lock(&lock);
    append(record);
    strike_off(origin->key);
    strike_off(code);
    if (!strchr(wanted, '-'))
        end_run();
    pthread_mutex_unlock(&lock);
}
