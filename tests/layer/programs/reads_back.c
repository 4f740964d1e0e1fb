/* reads_back WAY VALUE: brings the device's data to the host in one way, and prints its sum.
   The data's last element is VALUE. The host's memory around it holds other bytes in every run. */
#include "common.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { SIDE = 64, COUNT = SIDE * SIDE, ROW = SIDE * sizeof(int), WIDE_ROW = 2 * ROW };
static const size_t ORIGIN[3], PIXELS[3] = {SIDE, SIDE, 1}, BYTES[3] = {ROW, SIDE, 1};
static int values[COUNT], host[4 * COUNT];
static cl_command_queue queue;
static cl_mem buffer, image;
static const char *way;

static int has(const char *word) { return strstr(way, word) != NULL; }

static void *read_row(void *row)
{
    usleep(getpid() * (7 + (size_t)row) % 11 * 300);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, (size_t)row * 8 * ROW, 8 * ROW, host + (size_t)row * 8 * SIDE, 0,
                              NULL, NULL));
    return NULL;
}

static void CL_CALLBACK note_end(cl_event event, cl_int status, void *result) { *(_Atomic cl_int *)result = status; }

static void wait_for(cl_event event)
{
    static _Atomic cl_int status = CL_QUEUED;
    CHECK(clFlush(queue));
    if (has("callback"))
        CHECK(clSetEventCallback(event, CL_COMPLETE, note_end, &status));
    else if (!has("polled"))
        status = clWaitForEvents(1, &event);
    while (status > CL_COMPLETE)
        if (has("polled"))
            CHECK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
}

int main(int count, char **words)
{
    way = words[1];
    open_device();
    for (int i = 0; i < COUNT; i++)
        values[i] = i < COUNT - 1 ? i : atoi(words[2]);
    memset(host, getpid(), sizeof host);
    queue = clCreateCommandQueue(context, device, has("unordered") ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0, NULL);
    buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    image = clCreateImage2D(context, CL_MEM_COPY_HOST_PTR, &(cl_image_format){CL_RGBA, CL_UNSIGNED_INT8}, SIDE, SIDE, 0,
                            values, NULL);

    /* A call that does not block waits for something that happens only after it has returned. */
    cl_bool blocks = !has("later");
    cl_event gate = clCreateUserEvent(context, NULL), done = NULL, *waits = blocks ? NULL : &gate;
    int *seen = host;
    size_t pitch = ROW;
    if (has("threads")) {
        pthread_t threads[8];
        for (size_t i = 0; i < 8; i++)
            pthread_create(&threads[i], NULL, read_row, (void *)i);
        for (size_t i = 0; i < 8; i++)
            pthread_join(threads[i], NULL);
    } else if (has("svm")) {
        int *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, sizeof values, 0);
        CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, host, sizeof values, 0, NULL, NULL));
        CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, values, sizeof values, 0, NULL, NULL));
        if (has("map"))
            CHECK(clEnqueueSVMMap(queue, blocks, CL_MAP_READ, seen = shared, sizeof values, !blocks, waits, &done));
        else
            CHECK(clEnqueueSVMMemcpy(queue, blocks, host, shared, sizeof values, !blocks, waits, &done));
    } else if (has("rect")) {
        CHECK(clEnqueueReadBufferRect(queue, buffer, blocks, ORIGIN, (size_t[]){8, 1, 0}, BYTES, ROW, 0,
                                      pitch = WIDE_ROW, 0, host, !blocks, waits, &done));
        seen = host + (WIDE_ROW + 8) / sizeof(int);
    } else if (has("map image")) {
        seen = clEnqueueMapImage(queue, image, blocks, CL_MAP_READ, ORIGIN, PIXELS, &pitch, NULL, !blocks, waits, &done,
                                 NULL);
    } else if (has("image")) {
        CHECK(clEnqueueReadImage(queue, image, blocks, ORIGIN, PIXELS, pitch = WIDE_ROW, 0, host, !blocks, waits, &done));
    } else if (has("map")) {
        seen = clEnqueueMapBuffer(queue, buffer, blocks, CL_MAP_READ, 0, sizeof values, !blocks, waits, &done, NULL);
    } else {
        CHECK(clEnqueueReadBuffer(queue, buffer, blocks, 0, sizeof values, host, !blocks, waits, &done));
    }
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    if (!blocks)
        wait_for(done);
    long sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += seen[i / SIDE * pitch / sizeof(int) + i % SIDE];
    printf("%ld\n", sum);
}
