#include "json.h"

#include <stdio.h>
#include <string.h>

#include "support.h"

char *json_text(const char *text)
{
    SCOPED char *escaped = allocate_zeroed(strlen(text) * strlen("\\u0000") + 1);
    for (char *end = escaped; *text; text++) {
        unsigned char byte = *text;
        if (byte == '\n')
            end = stpcpy(end, "\\n");
        else if (byte < ' ' || byte == '"' || byte == '\\')
            end += sprintf(end, "\\u%04x", byte);
        else
            *end++ = *text;
    }
    return format("\"%s\"", escaped);
}

char *json_size(unsigned axes, const size_t *size)
{
    SCOPED char *sides = NULL;
    for (unsigned axis = 0; size && axis < axes; axis++)
        json_append(&sides, format("%zu", size[axis]));
    return sides ? format("[%s]", sides) : format("null");
}

char *json_hex(const void *data, size_t size)
{
    SCOPED char *digits = allocate_zeroed(2 * size + 1);
    for (size_t i = 0; i < size; i++)
        sprintf(digits + 2 * i, "%02x", ((const unsigned char *)data)[i]);
    return format("\"%s\"", digits);
}

void json_append(char **items, char *item)
{
    SCOPED char *before = *items, *added = item;
    *items = before ? format("%s, %s", before, added) : format("%s", added);
}
