/* The calls that the library hooks, and the way on to the driver. */
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>

#define EXPORT __attribute__((visibility("default")))

#define HOOKED_CALLS(X)                                                                          \
    X(clEnqueueNDRangeKernel) X(clReleaseCommandQueue)                                           \
    X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram)                  \
    X(clCompileProgram) X(clLinkProgram) X(clGetProgramInfo) X(clRetainProgram)                  \
    X(clReleaseProgram) X(clGetProgramBuildInfo) X(clGetKernelInfo)                              \
    X(clCreateKernel) X(clCreateKernelsInProgram) X(clCloneKernel) X(clRetainKernel)             \
    X(clReleaseKernel) X(clSetKernelArg) X(clSetKernelArgSVMPointer) X(clSetKernelExecInfo)      \
    X(clCreateBuffer) X(clCreateBufferWithProperties) X(clCreateSubBuffer) X(clCreateImage)      \
    X(clCreateImage2D) X(clCreateImage3D) X(clCreateImageWithProperties) X(clCreatePipe)         \
    X(clCreateFromGLBuffer) X(clCreateFromGLTexture) X(clCreateFromEGLImageKHR)                  \
    X(clRetainMemObject) X(clReleaseMemObject)                                                   \
    X(clCreateCommandQueue) X(clCreateCommandQueueWithProperties) X(clFinish) X(clWaitForEvents) \
    X(clEnqueueReadBuffer) X(clEnqueueReadBufferRect) X(clEnqueueReadImage)                      \
    X(clEnqueueMapBuffer) X(clEnqueueMapImage) X(clEnqueueSVMMap) X(clEnqueueSVMMemcpy)          \
    X(clSVMAlloc) X(clSVMFree) X(clEnqueueCopyBuffer) X(clGetEventInfo) X(clSetEventCallback)    \
    X(clGetExtensionFunctionAddress) X(clGetExtensionFunctionAddressForPlatform)                 \
    X(clCreateSampler) X(clCreateSamplerWithProperties) X(clRetainSampler) X(clReleaseSampler)   \
    X(clRetainCommandQueue) X(clGetCommandQueueInfo) X(clSetCommandQueueProperty)                \
    X(clGetEventProfilingInfo)                                                                   \
    X(clCreateContext) X(clCreateContextFromType) X(clRetainContext) X(clReleaseContext)

/* Hooked too, but in no loader's table. */
#define EXTENSION_CALLS(X) X(clImportMemoryARM) X(clCreateCommandQueueWithPropertiesKHR)

#define OTHER_CALLS(X)                                                                           \
    X(clGetDeviceInfo) X(clGetKernelArgInfo)                                                     \
    X(clGetMemObjectInfo) X(clGetImageInfo) X(clGetSamplerInfo) X(clGetContextInfo)              \
    X(clEnqueueFillBuffer) X(clEnqueueFillImage) X(clEnqueueSVMMemFill)                          \
    X(clEnqueueCopyImageToBuffer) X(clFlush) X(clCreateUserEvent)                                \
    X(clGetKernelWorkGroupInfo)                                                                  \
    X(clSetUserEventStatus) X(clRetainEvent) X(clReleaseEvent)                                   \
    X(clGetPlatformIDs) X(clGetPlatformInfo) X(clGetDeviceIDs)                                   \
    X(clSetMemObjectDestructorCallback) X(clEnqueueWriteBuffer)                                  \
    X(clEnqueueCopyBufferToImage) X(clEnqueueMarkerWithWaitList) X(clEnqueueMarker)

/* Filled in by layer.c or stand_in.c before any hook runs. */
extern struct driver {
#define X(name) __typeof__(name) *name;
    HOOKED_CALLS(X) EXTENSION_CALLS(X) OTHER_CALLS(X)
#undef X
} driver;

/* A hook is defined by the one file that needs it, or else in 6_hooks. Only the program calls it. */
#define X(name) __typeof__(name) hook_##name;
HOOKED_CALLS(X) EXTENSION_CALLS(X)
#undef X

/* Reads a fixed-size property into `variable`, and is true if that worked. */
#define QUERY(call, object, property, variable) \
    (driver.call(object, property, sizeof(variable), &(variable), NULL) == CL_SUCCESS)
