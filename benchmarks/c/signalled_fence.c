/* Mesa's stand-in for the kernel driver exports no fence, so a launch would be waited for without end. */
#include <fcntl.h>
#include <stdint.h>

int drmSyncobjExportSyncFile(int device, uint32_t handle, int *fence)
{
    (void)device, (void)handle;
    *fence = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return *fence < 0 ? -1 : 0;
}
