/* Says so, as a process ends, if it had a driver but never came to the stand-in. */
#include "stand_in.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

static _Atomic bool was_reached;
static const char *_Atomic other_library;
static pid_t watched;

void note_reached(void) { was_reached = true; }

void note_other_library(const void *function)
{
    Dl_info library;
    if (!other_library && dladdr(function, &library) && !is_in_stand_in(function))
        other_library = format("%s", library.dli_fname);
}

static int is_file(struct dl_phdr_info *library, size_t size, void *wanted)
{
    (void)size;
    struct stat status, *file = wanted;
    return library->dlpi_name && stat(library->dlpi_name, &status) == 0 && status.st_dev == file->st_dev &&
           status.st_ino == file->st_ino;
}

static int has_name(struct dl_phdr_info *library, size_t size, void *wanted)
{
    (void)size;
    return library->dlpi_name && strstr(library->dlpi_name, wanted);
}

static void say_if_passed_by(void)
{
    const char *vendor = getenv("LWSTUNE_VENDOR");
    struct stat file;
    /* A program with a loader of its own is served by the layer. */
    if (was_reached || !vendor || getpid() != watched || dl_iterate_phdr(has_name, LAYER_FILE))
        return;
    if (other_library)
        fprintf(stderr,
                "lwstune: the program passed the stand-in by: it took OpenCL from %s, not from %s. None of its "
                "launches was seen; name that library with --stand-in or LWSTUNE_VENDOR\n",
                other_library, vendor);
    else if (stat(vendor, &file) == 0 && dl_iterate_phdr(is_file, &file))
        fprintf(stderr,
                "lwstune: process %d loaded %s, but none of its OpenCL calls was seen. If it made any, it passed "
                "the stand-in by, as through RTLD_DEEPBIND or an earlier entry of LD_PRELOAD\n",
                (int)watched, vendor);
}

/* Bionic runs no destructor of a preloaded library. */
__attribute__((constructor)) static void start_watching(void)
{
    watched = getpid();
    if (!is_second_stand_in())
        atexit(say_if_passed_by);
}
