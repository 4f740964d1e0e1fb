#include "misses.h"

#include <pthread.h>

#include "json.h"
#include "map.h"
#include "session.h"
#include "support.h"

enum { MOST_NOTED = 10000 };

void note_miss(const struct launch *launch, const char *code)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct map noted;
    if (!session.miss_path)
        return;
    uint64_t key = hash_text(hash_sizes(launch->kernel->name_hash, launch->axes, launch->global_size, NULL), code);
    pthread_mutex_lock(&lock);
    bool is_new = noted.count < MOST_NOTED && !map_set(&noted, key, &noted);
    pthread_mutex_unlock(&lock);
    if (!is_new)
        return;
    SCOPED char *name = json_text(launch->kernel->name), *size = json_size(launch->axes, launch->global_size),
                *line = format("[%s, \"%s\", %s]\n", name, code, size);
    append_to_file(session.miss_path, line, strlen(line));
}
