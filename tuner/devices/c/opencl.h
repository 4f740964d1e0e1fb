/* The board's OpenCL library, and its devices. */
#pragma once

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#endif
#include <CL/cl.h>

#include "wire.h"

#define CALLS(X)                                                                                       \
    X(clGetPlatformIDs) X(clGetPlatformInfo) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext)   \
    X(clReleaseContext) X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clCreateProgramWithSource)  \
    X(clCreateProgramWithBinary) X(clBuildProgram) X(clGetProgramBuildInfo) X(clGetProgramInfo)        \
    X(clReleaseProgram) X(clCreateKernel) X(clGetKernelInfo) X(clGetKernelWorkGroupInfo)               \
    X(clReleaseKernel) X(clSetKernelArg) X(clCreateBuffer) X(clCreateSubBuffer) X(clCreateImage)       \
    X(clCreateImage2D) X(clCreateImage3D) X(clReleaseMemObject) X(clSetMemObjectDestructorCallback)    \
    X(clCreateSampler) X(clReleaseSampler) X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer)              \
    X(clEnqueueCopyBuffer) X(clEnqueueCopyBufferToImage) X(clEnqueueCopyImageToBuffer)                 \
    X(clEnqueueNDRangeKernel) X(clFinish) X(clWaitForEvents) X(clGetEventProfilingInfo) X(clReleaseEvent)

extern struct opencl {
#define X(name) __typeof__(name) *name;
    CALLS(X)
#undef X
    /* NULL before OpenCL 2.0, as `clCreateImage` is before 1.2. */
    cl_int (*clSetKernelExecInfo)(cl_kernel, cl_uint, size_t, const void *);
} cl;

/* NULL to try the usual names. */
extern const char *named_library;

int describe_devices(struct reply *);
/* As the only one, for a runner inside a program. */
int describe_device(cl_device_id device, struct reply *);
/* NULL if there is none at that place of the list. */
cl_device_id device_at(uint64_t place);
