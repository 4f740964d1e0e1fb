#include "modifiers.h"

#include "../../table/rule.h"

cl_bitfield scheduling_controls(cl_device_id device)
{
    cl_bitfield controls = 0;
    bool is_told = driver.clSetKernelExecInfo && QUERY(clGetDeviceInfo, device, LWSTUNE_SCHEDULING_CONTROLS, controls);
    return is_told ? controls : 0;
}

void note_own_modifier(struct own_modifier *own, cl_kernel_exec_info property, size_t size, const void *value)
{
    if (property == LWSTUNE_BATCH_MODIFIER && value && size == sizeof own->value)
        memcpy(&own->value, value, size);
}

bool set_modifier(cl_kernel handle, cl_int value)
{
    return driver.clSetKernelExecInfo(handle, LWSTUNE_BATCH_MODIFIER, sizeof value, &value) == CL_SUCCESS;
}
