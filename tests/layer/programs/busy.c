/* busy ROUNDS [CHILDREN]: two threads launch a slow size on out-of-order queues, under a timer, and an event callback
   launches it too. It checks its results, after that many rounds or as soon as the file `stop` exists.
   Meanwhile it forks that many children, which do nothing until then. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <unistd.h>

#include "common.h"

enum { ITEMS = 1 << 16 };
static const size_t global = ITEMS, local = 1;
static cl_program program;
static cl_mem from;
static int rounds;

struct lane {
    cl_command_queue queue;
    cl_kernel kernel;
    cl_mem x;
    atomic_int called;
    int is_right;
};

static void launch(struct lane *lane, int n, cl_event *after, cl_event *event)
{
    CHECK(clSetKernelArg(lane->kernel, 0, sizeof from, &from));
    CHECK(clSetKernelArg(lane->kernel, 1, sizeof lane->x, &lane->x));
    CHECK(clSetKernelArg(lane->kernel, 2, sizeof n, &n));
    CHECK(clEnqueueNDRangeKernel(lane->queue, lane->kernel, 1, NULL, &global, &local, !!after, after, event));
}

static void CL_CALLBACK launch_again(cl_event event, cl_int status, void *lane)
{
    launch(lane, 1, NULL, NULL);
    ((struct lane *)lane)->called++;
}

static void *work(void *argument)
{
    struct lane *lane = argument;
    cl_queue_properties out_of_order[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
    unsigned *values = calloc(ITEMS, sizeof *values), total = 0;
    lane->queue = clCreateCommandQueueWithProperties(context, device, out_of_order, NULL);
    lane->kernel = clCreateKernel(program, "k", NULL);
    lane->x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, ITEMS * sizeof *values, values, NULL);
    for (int round = 0; round < rounds && access("stop", F_OK) != 0; round++, total += 6) {
        cl_event first, second;
        launch(lane, 2, NULL, &first);
        launch(lane, 3, &first, &second);
        CHECK(clSetEventCallback(second, CL_COMPLETE, launch_again, lane));
        CHECK(clFlush(lane->queue));
        while (lane->called <= round)
            usleep(100);
        CHECK(clFinish(lane->queue));
        clReleaseEvent(first);
        clReleaseEvent(second);
    }
    CHECK(clEnqueueReadBuffer(lane->queue, lane->x, CL_TRUE, 0, ITEMS * sizeof *values, values, 0, NULL, NULL));
    lane->is_right = 1;
    for (unsigned i = 0; i < ITEMS; i++)
        lane->is_right &= values[i] == i * total;
    free(values);
    return NULL;
}

static void tick(int number) {}

int main(int count, char **words)
{
    static unsigned numbers[ITEMS];
    static struct lane lanes[2];
    struct itimerval timer = {{0, 5000}, {0, 5000}};
    pthread_t threads[2];
    rounds = atoi(words[1]);
    open_device();
    program = build("kernel void k(global const uint *from, global uint *x, int n)"
                    "{ x[get_global_id(0)] += from[get_global_id(0)] * n; }", "");
    for (unsigned i = 0; i < ITEMS; i++)
        numbers[i] = i;
    from = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof numbers, numbers, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &timer, NULL);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, &lanes[i]);
    for (int left = count > 2 ? atoi(words[2]) : 0; left && access("stop", F_OK) != 0; left--) {
        if (fork() == 0) {
            while (access("stop", F_OK) != 0)
                sleep(1);
            _exit(0);
        }
        /* The timer cuts each sleep short. */
        for (int ticks = 0; ticks < 10; ticks++)
            usleep(5000);
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, &timer);
    int is_right = lanes[0].is_right && lanes[1].is_right && timer.it_interval.tv_usec == 5000;
    puts(is_right ? "all right" : "wrong");
    return !is_right;
}
