/* The one program that goes onto a board. Its four jobs are described in docs/reference/device-interface.md. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent.h"
#include "objects.h"
#include "relay.h"

static volatile pid_t program;

static void end_everything(int number)
{
    (void)number;
    if (program > 0)
        kill(-program, SIGKILL);
    _exit(1);
}

static void *end_with_agent(void *folder)
{
    outlast_agent(folder);
    end_everything(0);
    return NULL;
}

/* Ends the runner once nobody can read its replies, even while a kernel hangs. */
static void *end_with_host(void *replies)
{
    while (poll(&(struct pollfd){(intptr_t)replies, 0, 0}, 1, -1) <= 0)
        continue;
    _exit(1);
}

static void in_background(void *(*task)(void *), void *argument)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, task, argument) != 0)
        end_everything(0);
}

static void restore_signals(void)
{
    static const int numbers[] = {SIGALRM, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM};
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        signal(numbers[i], SIG_DFL);
}

static int serve_device(char *folder, const char *library)
{
    /* A kernel's printf and a driver's chatter go to descriptor 1, so the replies move off it. */
    int replies = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    restore_signals();
    in_background(end_with_host, (void *)(intptr_t)replies);
    if (folder) {
        /* So that the agent can end it, with any compiler that its driver has started. */
        setpgid(0, 0);
        in_background(end_with_agent, folder);
    }
    named_library = library;
    serve(replies, answer_for_device, -1);
    /* Some drivers hang or crash as they are unloaded. */
    _exit(0);
}

static void report(const char *folder, const char *name, int64_t first, uint64_t second)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "w");
    if (file) {
        fprintf(file, "%" PRId64 " %" PRIu64 "\n", first, second);
        fclose(file);
    }
}

/* The program gets a process group of its own, so that nothing that it starts outlives a lost host. */
static int watch_program(char *folder, char **command)
{
    int status;
    uint64_t began_ns = now_ns();
    if ((program = fork()) == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* A server that a script started in the background passes on that it ignores Ctrl-C. */
        restore_signals();
        execvp(command[0], command);
    }
    if (program <= 0) {
        perror(command[0]);
        _exit(127);
    }
    setpgid(program, program);
    signal(SIGHUP, end_everything);
    signal(SIGTERM, end_everything);
    report(folder, "started", program, 0);
    in_background(end_with_agent, folder);
    while (waitpid(program, &status, 0) < 0)
        if (errno != EINTR)
            return 1;
    report(folder, "ended", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), now_ns() - began_ns);
    /* What it left in the background would hold the streams open, and its library is about to go. */
    kill(-program, SIGKILL);
    return 0;
}

int main(int count, char **words)
{
    if (count == 2 && strcmp(words[1], "try") == 0)
        return 0;
    if (count >= 2 && count <= 4 && strcmp(words[1], "serve") == 0)
        return serve_device(count > 2 && *words[2] ? words[2] : NULL, count > 3 ? words[3] : NULL);
    if (count == 4 && strcmp(words[1], "keep") == 0)
        return keep_folder(words[2], atoi(words[3]));
    if (count == 4 && strcmp(words[1], "relay") == 0)
        return relay(words[2], atoi(words[3]));
    if (count >= 4 && strcmp(words[1], "watch") == 0)
        return watch_program(words[2], words + 3);
    fputs("usage: runner try | serve [FOLDER [LIBRARY]] | keep FOLDER PATIENCE_MS | relay NAME LETS_WAIT |\n"
          "       watch FOLDER PROGRAM...\n", stderr);
    return 2;
}
