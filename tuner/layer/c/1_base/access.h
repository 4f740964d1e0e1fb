/* Who may write a file. tuner/support/access.py has the rule. */
#pragma once

#include <stdbool.h>

/* Whether it exists, and no other user can change it or the folders that lead to it. */
bool is_trusted(const char *path);
bool is_trusted_folder(const char *folder);
