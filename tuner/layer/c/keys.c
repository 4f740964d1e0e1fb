#include "keys.h"

#include <ctype.h>
#include <inttypes.h>
#include <unistd.h>

#include "hash.h"
#include "session.h"
#include "support.h"

enum { MAX_FOLDERS = 64, MAX_HEADERS = 1024 };

struct scan {
    uint64_t hash;
    char *folders[MAX_FOLDERS];
    size_t folder_count;
    uint64_t headers[MAX_HEADERS];
    size_t header_count;
    bool incomplete;
};

/* Splits off the next word in place, less its quotes. */
static char *next_word(char **cursor)
{
    char *from = *cursor + strspn(*cursor, " \t\r\n"), *word = from, *to = from;
    if (!*from)
        return NULL;
    for (bool quoted = false; *from && (quoted || !isspace((unsigned char)*from)); from++) {
        if (*from == '"')
            quoted = !quoted;
        else
            *to++ = *from;
    }
    *cursor = *from ? from + 1 : from;
    *to = '\0';
    return word;
}

static void scan_options(struct scan *scan, char *options)
{
    for (char *word; (word = next_word(&options));) {
        if (strncmp(word, "-I", 2) != 0) {
            scan->hash = hash_text(scan->hash, word);
            continue;
        }
        char *folder = word[2] ? word + 2 : next_word(&options);
        if (scan->folder_count == MAX_FOLDERS)
            scan->incomplete = true;
        else if (folder)
            scan->folders[scan->folder_count++] = folder;
    }
}

static void scan_text(struct scan *scan, const char *text, const char *folder);

static void scan_header(struct scan *scan, const char *folder, const char *name)
{
    SCOPED char *path = name[0] == '/' ? format("%s", name) : format("%s/%s", folder, name);
    SCOPED char *real_path = realpath(path, NULL);
    if (!real_path)
        return;
    uint64_t identity = hash_text(0, real_path);
    for (size_t i = 0; i < scan->header_count; i++)
        if (scan->headers[i] == identity)
            return;
    size_t size;
    SCOPED char *text = read_file(real_path, &size);
    if (text && scan->header_count == MAX_HEADERS) {
        scan->incomplete = true;
    } else if (text) {
        scan->headers[scan->header_count++] = identity;
        *strrchr(path, '/') = '\0';
        scan_text(scan, text, path);
    }
}

/* Drivers search in different orders, so every file that the name could mean is hashed. */
static void scan_include(struct scan *scan, const char *operand, const char *folder, bool starts_line)
{
    if (*operand != '"' && *operand != '<') {
        /* A macro names the file, unless these are just words in a comment. */
        scan->incomplete |= starts_line;
        return;
    }
    SCOPED char *name = checked(strndup(operand + 1, strcspn(operand + 1, "\">\n")));
    scan_header(scan, folder, name);
    for (size_t i = 0; i < scan->folder_count; i++)
        scan_header(scan, scan->folders[i], name);
}

static const char *after_blanks(const char *text) { return text + strspn(text, " \t"); }

static void scan_text(struct scan *scan, const char *text, const char *folder)
{
    scan->hash = hash_text(scan->hash, text);
    for (const char *mark = text; (mark = strchr(mark, '#')); mark++) {
        const char *directive = after_blanks(mark + 1), *start = mark;
        while (start > text && isblank((unsigned char)start[-1]))
            start--;
        if (strncmp(directive, "include", 7) == 0)
            scan_include(scan, after_blanks(directive + 7), folder, start == text || start[-1] == '\n');
    }
}

program_key key_of_source(const char *source, const char *options, bool *has_headers)
{
    SCOPED struct scan *scan = allocate_zeroed(sizeof *scan);
    SCOPED char *words = checked(strdup(options));
    scan_options(scan, words);
    scan_text(scan, source, ".");
    *has_headers = scan->header_count || scan->incomplete;
    return scan->incomplete ? 0 : as_source_key(scan->hash);
}

program_key key_of_binary(const unsigned char *binary, size_t size)
{
    /* PoCL's binary grows by each local size that it has compiled. Its header stays the same, and
       ends in a digest of source and options that reads like `AB/CDEF...`. */
    enum { POCL_DIGEST_SLASH = 38, POCL_HEADER_BYTES = 77 };
    if (size > POCL_HEADER_BYTES && memcmp(binary, "poclbin", 8) == 0 && binary[POCL_DIGEST_SLASH] == '/')
        size = POCL_HEADER_BYTES;
    return hash_bytes(0, binary, size) | 1;
}

void drop_random_suffix(char *source)
{
    char *suffix = strstr(source, "\n\n__constant int pyopencl_defeat_cache_");
    if (suffix && !strchr(suffix + 2, '\n'))
        *suffix = '\0';
}

/* An alias is a symbolic link, which is made and read in one step. */
static char *alias_path(program_key binary) { return format("%s/%016" PRIx64, session.alias_folder, binary); }

void remember_alias(program_key binary, program_key source)
{
    if (!session.alias_folder)
        return;
    SCOPED char *path = alias_path(binary), *target = format("%016" PRIx64, source);
    /* It fails if the alias is known or the folder is read-only; neither calls for action. */
    (void)!symlink(target, path);
}

program_key recall_alias(program_key binary)
{
    if (!session.alias_folder)
        return 0;
    SCOPED char *path = alias_path(binary);
    char target[17] = "";
    return readlink(path, target, 16) == 16 ? as_source_key(strtoull(target, NULL, 16)) : 0;
}
