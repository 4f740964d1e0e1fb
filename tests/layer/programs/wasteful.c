/* Prints a digest of a kernel's output, and writes it to its argument. The kernel is far faster once its
   scalar is a constant, and far slower in the groups of one that are asked for here. */
#include "common.h"

int main(int count, char **words)
{
    const char *source =
        "kernel void k(global uint *x, int n) {\n"
        "    uint waste = get_global_id(0);\n"
        "    for (int i = 0; i < 2000; i++) waste = waste * waste + i;\n"
        "    x[get_global_id(0)] = x[get_global_id(0)] * 3 + (waste & n);\n"
        "}";
    enum { ITEMS = 4096 };
    unsigned values[ITEMS];
    for (int i = 0; i < ITEMS; i++)
        values[i] = i;
    open_device();
    cl_kernel kernel = clCreateKernel(build(source, ""), "k", NULL);
    cl_mem x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof x, &x));
    CHECK(clSetKernelArg(kernel, 1, sizeof(int), &(int){0}));
    for (int i = 0; i < 6; i++)
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){ITEMS}, (size_t[]){1}, 0, NULL, NULL));
    unsigned sum = digest(queue, x, ITEMS);
    printf("%u\n", sum);
    if (count > 1)
        fprintf(fopen(words[1], "w"), "%u\n", sum);
}
