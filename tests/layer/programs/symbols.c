/* Prints those of the names that dlsym finds: in a library, or in the scope "next", "default" or "global". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **words)
{
    void *library = strcmp(words[1], "next") == 0      ? RTLD_NEXT
                    : strcmp(words[1], "default") == 0 ? RTLD_DEFAULT
                    : dlopen(strcmp(words[1], "global") == 0 ? NULL : words[1], RTLD_LAZY);
    for (int i = 2; i < count; i++) {
        dlerror();
        void *found = dlsym(library, words[i]);
        if (!found == !dlerror())
            return 9;
        if (found)
            puts(words[i]);
    }
}
