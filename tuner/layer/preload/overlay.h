/* A private view of the file system, for a run that must leave no trace. The program reads the real files, less
   those that are hidden. What it writes goes to copies in the folder that LWSTUNE_OVERLAY names. It needs no
   privilege, as the kernel's own overlay does. */
#pragma once

#include <stdbool.h>

enum use {
    LOOK = 0,
    /* A real file is copied first. With REPLACE, its contents are not. */
    CHANGE = 1,
    REPLACE = 2,
    /* If there is no such file, its folder is made ready. */
    MAKE = 4,
    /* A symbolic link at the end of the path is meant itself. */
    NO_FOLLOW = 8,
};

/* The path to use instead, which may lie in `room`, of PATH_MAX bytes. `folder` is as for `openat`. */
const char *redirect(int folder, const char *path, enum use use, char *room);

/* For a path that `redirect` gave, the one by which the program knows that file. */
const char *as_seen(const char *redirected);

/* For a path that `redirect` gave: whether it is a real file, which must not change. */
bool is_protected(const char *redirected);

/* For a path that `redirect` gave: from now on, no real file shows there. */
void hide(const char *redirected);

bool is_hidden(int folder, const char *name);
