/* No signal handler is installed: the program would see it, and some install their own only where they find
   none. A small process waits for this one to end instead, which also covers SIGKILL and _exit. */
#include "report.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "session.h"
#include "support.h"

enum { MAX_DESCRIPTORS = 1 << 16, PARENT_ENDED = SIGUSR1 };

static struct tally {
    struct counters counters;
    _Atomic bool is_reported;
} unshared, *tally = &unshared;
static pid_t reporter;

/* It allocates nothing, since another thread may have held the allocator's lock when the reporter began. */
static void print_once(void)
{
    char line[128];
    uint64_t rewritten = tally->counters.rewritten, hits = tally->counters.hits, misses = tally->counters.misses;
    uint64_t set_aside = tally->counters.set_aside;
    if (atomic_exchange(&tally->is_reported, true))
        return;
    if (rewritten)
        write_all(STDERR_FILENO, line,
                  snprintf(line, sizeof line, "%" PRIu64 " of the hits ran a rewritten kernel\n", rewritten));
    if (set_aside)
        write_all(STDERR_FILENO, line,
                  snprintf(line, sizeof line, "%" PRIu64 " of the misses had an entry that was slower\n", set_aside));
    write_all(STDERR_FILENO, line, snprintf(line, sizeof line, "%" PRIu64 " hits, %" PRIu64 " misses\n", hits, misses));
}

static _Noreturn void print_after(pid_t program, long descriptors)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, PARENT_ENDED);
    prctl(PR_SET_NAME, "lwstune-report");
    prctl(PR_SET_PDEATHSIG, PARENT_ENDED);
    /* The program's pipes, sockets and locks must close when it closes them. */
    for (int file = 0; file < descriptors && file < MAX_DESCRIPTORS; file++)
        if (file != STDERR_FILENO)
            close(file);
    /* The signal also comes when only a thread ends, and never from a program that has changed its user. */
    while (getppid() == program)
        sigtimedwait(&wanted, NULL, &(struct timespec){.tv_sec = 1});
    print_once();
    _exit(0);
}

static void start_reporter(void)
{
    pid_t program = getpid();
    long descriptors = sysconf(_SC_OPEN_MAX);
    sigset_t all, before;
    sigfillset(&all);
    /* They stay blocked in the reporter, so that it outlives a signal to the whole group. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* Unlike fork, this runs none of the program's handlers, sends it no SIGCHLD, and is hidden from `wait`. */
    reporter = syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
    if (reporter == 0)
        print_after(program, descriptors);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Here the counts come before the program's end, and nothing is left running. */
static void print_at_exit(void)
{
    print_once();
    if (reporter > 0 && kill(reporter, SIGKILL) == 0)
        waitpid(reporter, NULL, __WALL);
}

static void count_apart_in_child(void)
{
    unshared = *tally;
    tally = &unshared;
    session.counters = &tally->counters;
    reporter = 0;
}

void report_at_end(void)
{
    if (!session.wants_report)
        return;
    void *shared = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared != MAP_FAILED) {
        tally = shared;
        pthread_atfork(NULL, NULL, count_apart_in_child);
        start_reporter();
    }
    session.counters = &tally->counters;
    atexit(print_at_exit);
}
