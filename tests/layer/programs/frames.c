/* Usage: frames CONTEXTS FRAMES SIZE, under the spy. Makes its program anew for each frame.
   Prints a line for each context: what each frame wrote, the builds beyond its own, and whether the context ended. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "common.h"

static _Atomic int has_ended;

static void note_end(cl_context ended, void *data) { has_ended = 1; }

int main(int count, char **words)
{
    for (int contexts = atoi(words[1]), frames = atoi(words[2]); contexts--;) {
        open_device();
        cl_ulong *builds = dlsym(dlopen(strtok(strdup(getenv("OPENCL_LAYERS")), ":"), RTLD_NOW), "spy_builds");
        *builds = has_ended = 0;
        CHECK(clSetContextDestructorCallback(context, note_end, NULL));
        cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
        cl_mem x = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(int), NULL, NULL);
        CHECK(clRetainContext(context));
        CHECK(clReleaseContext(context));
        for (int frame = 0; frame < frames; frame++) {
            cl_program program = build("kernel void k(global int *x) { *x = 0; }", "");
            cl_kernel kernel = clCreateKernel(program, "k", NULL);
            CHECK(clSetKernelArg(kernel, 0, sizeof x, &x));
            CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){atoi(words[3])}, NULL, 0, NULL, NULL));
            printf("%u", digest(queue, x, 1));
            /* The context goes before the last program, or after it. */
            if (frame == frames - 1 && contexts % 2)
                CHECK(clReleaseContext(context));
            CHECK(clReleaseKernel(kernel));
            CHECK(clReleaseProgram(program));
        }
        CHECK(clReleaseMemObject(x));
        CHECK(clReleaseCommandQueue(queue));
        if (contexts % 2 == 0)
            CHECK(clReleaseContext(context));
        /* A driver's threads may let go of a finished launch a little later. */
        for (int waited_ms = 0; !has_ended && waited_ms < 10000; waited_ms++)
            usleep(1000);
        printf(" %d %s\n", (int)*builds - frames, has_ended ? "ended" : "alive");
    }
}
