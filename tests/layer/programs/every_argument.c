/* Launches a kernel with every kind of argument. Unless told `source-only`, it goes on to reach a kernel by
   each of the less common ways. */
#include "common.h"

enum { ITEMS = 64, ORIGIN = 128, TOTAL = ORIGIN + ITEMS };

static const char *MIX =
    "kernel void mix_all(global uint *whole, global const uint *part, global const uint *same,\n"
    "                    read_only image2d_t image, sampler_t sampler, local uint *spare,\n"
    "                    global const uint *absent, uint amount) {\n"
    "    size_t i = get_global_id(0) - get_global_offset(0);\n"
    "    whole[i] = same[i] + part[i] + amount + (absent ? 1 : 0) + get_global_offset(0)\n"
    "               + read_imageui(image, sampler, (int2)(i % 8, i / 8)).y;\n"
    "}\n";
static const char *TWICE = "kernel void twice(global uint *x) { x[get_global_id(0)] *= 2; }";

static cl_command_queue queue;
static cl_mem whole;
static size_t global = ITEMS;

static void mix_all(void)
{
    unsigned char pixels[ITEMS * 4];
    for (int i = 0; i < ITEMS * 4; i++)
        pixels[i] = i;
    cl_buffer_region region = {ORIGIN * 4, ITEMS * 4};
    cl_mem part = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL), absent = NULL;
    cl_mem image = clCreateImage(context, CL_MEM_COPY_HOST_PTR | CL_MEM_HOST_NO_ACCESS,
                                 &(cl_image_format){CL_RGBA, CL_UNSIGNED_INT8},
                                 &(cl_image_desc){CL_MEM_OBJECT_IMAGE2D, 8, 8}, pixels, NULL);
    cl_sampler sampler =
        clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, NULL);
    cl_program program = build(MIX, "-DUNUSED=1");
    cl_kernel kernel = clCreateKernel(program, "mix_all", NULL);
    CHECK(clReleaseProgram(program));
    CHECK(clSetKernelArg(kernel, 0, sizeof whole, &whole));
    CHECK(clSetKernelArg(kernel, 1, sizeof part, &part));
    CHECK(clSetKernelArg(kernel, 2, sizeof whole, &whole));
    CHECK(clSetKernelArg(kernel, 3, sizeof image, &image));
    CHECK(clSetKernelArg(kernel, 4, sizeof sampler, &sampler));
    CHECK(clSetKernelArg(kernel, 5, 512, NULL));
    CHECK(clSetKernelArg(kernel, 6, sizeof absent, &absent));
    size_t offset = 16, local = 8;
    for (unsigned amount = 1; amount <= 5; amount++) {
        CHECK(clSetKernelArg(kernel, 7, sizeof amount, &amount));
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, &offset, &global, NULL, 0, NULL, NULL));
    }
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, &local, 0, NULL, NULL));
    CHECK(clFinish(queue));
    CHECK(clReleaseKernel(kernel));
    CHECK(clReleaseSampler(sampler));
    CHECK(clReleaseMemObject(image));
    CHECK(clReleaseMemObject(part));
}

/* The launch is of a clone, which inherits its argument, and waits for a user event. */
static void launch_twice(cl_program program)
{
    cl_kernel kernel;
    CHECK(clCreateKernelsInProgram(program, 1, &kernel, NULL));
    CHECK(clSetKernelArg(kernel, 0, sizeof whole, &whole));
    cl_kernel clone = clCloneKernel(kernel, NULL);
    CHECK(clRetainKernel(clone));
    CHECK(clReleaseKernel(clone));
    CHECK(clReleaseKernel(kernel));
    cl_event go = clCreateUserEvent(context, NULL);
    CHECK(clEnqueueNDRangeKernel(queue, clone, 1, NULL, &global, NULL, 1, &go, NULL));
    CHECK(clSetUserEventStatus(go, CL_COMPLETE));
    CHECK(clFinish(queue));
    CHECK(clReleaseEvent(go));
    CHECK(clReleaseKernel(clone));
    CHECK(clReleaseProgram(program));
}

static cl_program linked(void)
{
    FILE *file = fopen("spare.h", "w");
    fputs("#pragma once\n#include \"spare.h\"\n", file);
    fclose(file);
    const char *name = "twice.h", *source = "#define SPARE \"spare.h\"\n#include SPARE\n#include \"twice.h\"\n";
    cl_program header = clCreateProgramWithSource(context, 1, &TWICE, NULL, NULL);
    cl_program part = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clCompileProgram(part, 1, &device, "-DLINKED -I .", 1, &header, &name, NULL, NULL));
    CHECK(clReleaseProgram(header));
    cl_program program = clLinkProgram(context, 1, &device, NULL, 1, &part, NULL, NULL, NULL);
    CHECK(clReleaseProgram(part));
    return program;
}

static cl_program from_binary(void)
{
    cl_program original = build(TWICE, "-I . -I\"no such folder\"");
    size_t size;
    CHECK(clGetProgramInfo(original, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    unsigned char *binary = malloc(size);
    CHECK(clGetProgramInfo(original, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    CHECK(clReleaseProgram(original));
    cl_program program =
        clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char **)&binary, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, NULL, NULL, NULL));
    free(binary);
    return program;
}

int main(int count, char **arguments)
{
    unsigned values[TOTAL];
    for (int i = 0; i < TOTAL; i++)
        values[i] = i;
    open_device();
    queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    whole = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    mix_all();
    if (count == 1) {
        launch_twice(linked());
        launch_twice(from_binary());
    }
    printf("%u\n", digest(queue, whole, TOTAL));
    CHECK(clReleaseMemObject(whole));
    CHECK(clReleaseCommandQueue(queue));
    CHECK(clReleaseContext(context));
}
