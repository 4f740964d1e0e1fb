/* Keeps a run that its user did not ask for from sending again what the first run sent. Local sockets stay,
   since drivers and displays need them. */
#include <stdlib.h>
#include <sys/socket.h>

#include "interpose.h"

INTERPOSE(int, socket, (int family, int type, int protocol))
{
    if ((family == AF_INET || family == AF_INET6) && getenv("LWSTUNE_OFFLINE")) {
        errno = EACCES;
        return -1;
    }
    return CALL_NEXT(socket, family, type, protocol);
}
