#include "extensions.h"

#include <pthread.h>
#include <string.h>

#include "../3_tracking/kernels.h"

/* A loader's table has no place for these, so the first platform to offer one supplies it. */
static void remember_extension(const char *wanted, void *function)
{
#define X(name) \
    if (!driver.name && strcmp(wanted, #name) == 0) \
        driver.name = function;
    EXTENSION_CALLS(X)
#undef X
}

static void *hooked_extension(const char *name, void *function)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!function)
        return NULL;
    pthread_mutex_lock(&lock);
    remember_extension(name, function);
    function = hook_or(name, function);
    pthread_mutex_unlock(&lock);
    return function;
}

void *hook_or(const char *wanted, void *function)
{
#define X(name) \
    if (strcmp(wanted, #name) == 0 && function && function == driver.name) \
        return hook_##name;
    HOOKED_CALLS(X) EXTENSION_CALLS(X)
#undef X
    static const char setter[] = "clSetKernel";
    if (function && strncmp(wanted, setter, sizeof setter - 1) == 0)
        arguments_may_be_stale = true;
    return function;
}

void *hook_clGetExtensionFunctionAddress(const char *name)
{
    return hooked_extension(name, driver.clGetExtensionFunctionAddress(name));
}

void *hook_clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    return hooked_extension(name, driver.clGetExtensionFunctionAddressForPlatform(platform, name));
}
