/* Makes one launch, says so, and ends as its argument asks. It fails if it can tell that it is watched. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

static void leave(int number) { _exit(77); }

static void die_of(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

int main(int count, char **words)
{
    int ends[2];
    char byte;
    CHECK(pipe(ends));
    open_device();
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_kernel kernel = clCreateKernel(build("kernel void k() {}", ""), "k", NULL);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){64}, NULL, 0, NULL, NULL));
    CHECK(clFinish(queue));

    /* Nobody else holds its pipe open, and it has no child to wait for. */
    close(ends[1]);
    CHECK(read(ends[0], &byte, 1));
    CHECK(wait(NULL) != -1 || errno != ECHILD);

    if (strcmp(words[1], "exit") == 0)
        return 0;
    signal(SIGTERM, strcmp(words[1], "leave") == 0 ? leave : strcmp(words[1], "raise") == 0 ? die_of : SIG_DFL);
    puts("ready");
    fflush(stdout);
    for (;;)
        pause();
}
