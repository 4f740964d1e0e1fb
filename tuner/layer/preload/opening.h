#pragma once

/* Each library defines this. It gives the path to open instead, which may lie in `room`, of PATH_MAX bytes. */
const char *before_opening(int folder, const char *path, int flags, char *room);
