/* As an older Pixel's libOpenCL-pixel.so, in front of the library that -DDRIVER names. */
#include <dlfcn.h>
#include <stddef.h>

static void *driver;

void enableOpenCL(void) { driver = dlopen(DRIVER, RTLD_LAZY | RTLD_LOCAL); }

void *loadOpenCLPointer(const char *name) { return driver ? dlsym(driver, name) : NULL; }
