/* Keeps its binary in twice.bin and loads it with no options, as Arm NN does. */
#include "common.h"

static const char *TWICE = "kernel void twice(global uint *x) { x[get_global_id(0)] *= 2; }";

static cl_program load_or_build(void)
{
    static unsigned char room[1 << 20];
    unsigned char *binary = room;
    size_t size;
    cl_program program;
    FILE *file = fopen("twice.bin", "rb");
    if (file) {
        size = fread(room, 1, sizeof room, file);
        program =
            clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char **)&binary, NULL, NULL);
        CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    } else {
        program = build(TWICE, "-cl-std=CL3.0");
        CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
        CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
        file = fopen("twice.bin", "wb");
        fwrite(binary, 1, size, file);
    }
    fclose(file);
    return program;
}

/* An argument gives the size of the buffer in MiB. */
int main(int count, char **arguments)
{
    open_device();
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_kernel kernel = clCreateKernel(load_or_build(), "twice", NULL);
    cl_mem buffer = clCreateBuffer(context, 0, count > 1 ? atoi(arguments[1]) << 20 : 256, NULL, NULL);
    size_t global = 61;
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, NULL, 0, NULL, NULL));
    CHECK(clFinish(queue));
    puts("done");
}
