/* JSON values as text, which the caller frees. */
#pragma once

#include <stddef.h>

/* Bytes above ASCII pass as they are, UTF-8 or not. */
char *json_text(const char *text);

/* A list, or null if `size` is NULL. */
char *json_size(unsigned axes, const size_t *size);

/* A string of two hexadecimal digits a byte. */
char *json_hex(const void *data, size_t size);

/* Adds an item, which it frees, to the comma-separated `*items`. That starts as NULL. */
void json_append(char **items, char *item);
