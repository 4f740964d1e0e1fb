#include "headers.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>

#include "../1_base/hash.h"
#include "../1_base/json.h"
#include "../1_base/support.h"

enum { MAX_HEADERS = 1024, MAX_LISTINGS = 4096 };

/* It owns its texts. */
struct texts {
    size_t count;
    char **all;
};

struct search {
    struct scan found;
    /* From -I, and those in which headers were found. */
    struct texts folders, header_folders;
    /* What follows each #define and -D, and the words from which a macro could make a file's name. */
    struct texts definitions, words;
    size_t listings;
};

static void add_text(struct texts *texts, const char *text, size_t length)
{
    texts->all = checked(realloc(texts->all, (texts->count + 1) * sizeof *texts->all));
    texts->all[texts->count++] = checked(strndup(text, length));
}

static void add_if_new(struct texts *texts, const char *text, size_t length)
{
    for (size_t i = 0; i < texts->count; i++)
        if (strncmp(texts->all[i], text, length) == 0 && !texts->all[i][length])
            return;
    add_text(texts, text, length);
}

static void free_texts(struct texts *texts)
{
    for (size_t i = 0; i < texts->count; i++)
        free(texts->all[i]);
    free(texts->all);
}

/* Splits off the next option in place, less its quotes. */
static char *next_option(char **cursor)
{
    char *from = *cursor + strspn(*cursor, " \t\r\n"), *option = from, *to = from;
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
    return option;
}

static void scan_options(struct search *search, char *options)
{
    bool after_d = false;
    for (char *option; (option = next_option(&options)); after_d = strcmp(option, "-D") == 0) {
        if (strncmp(option, "-I", 2) == 0) {
            const char *folder = option[2] ? option + 2 : next_option(&options);
            if (folder)
                add_text(&search->folders, folder, strlen(folder));
            continue;
        }
        search->found.hash = hash_text(search->found.hash, option);
        if (after_d || strncmp(option, "-D", 2) == 0)
            add_text(&search->definitions, option + (after_d ? 0 : 2), strlen(option));
    }
}

static bool is_in_word(unsigned char byte) { return byte >= 128 || byte == '_' || isalnum(byte); }

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (is_in_word(text[length]))
        length++;
    return length;
}

static size_t splice_length(const char *text)
{
    return strncmp(text, "\\\n", 2) == 0 ? 2 : strncmp(text, "\\\r\n", 3) == 0 ? 3 : 0;
}

static size_t line_length(const char *text)
{
    size_t length = 0;
    while (text[length] && text[length] != '\n')
        length += splice_length(text + length) ?: 1;
    return length;
}

/* Comments and spliced line ends count as blanks. */
static const char *after_blanks(const char *text)
{
    for (;;) {
        text += strspn(text, " \t");
        const char *comment_end = strncmp(text, "/*", 2) == 0 ? strstr(text + 2, "*/") : NULL;
        if (!comment_end && !splice_length(text))
            return text;
        text = comment_end ? comment_end + 2 : text + splice_length(text);
    }
}

static bool starts_line(const char *text, const char *mark)
{
    while (mark > text && isblank((unsigned char)mark[-1]))
        mark--;
    bool after_byte_order_mark = mark == text + 3 && strncmp(text, "\xef\xbb\xbf", 3) == 0;
    bool after_comment = mark - text >= 2 && strncmp(mark - 2, "*/", 2) == 0;
    return mark == text || mark[-1] == '\n' || mark[-1] == '\r' || after_byte_order_mark || after_comment;
}

static void add_words(struct search *search, const char *text, size_t length)
{
    if (memmem(text, length, "..", 2))
        add_if_new(&search->words, "..", 2);
    for (const char *end = text + length; text < end; text += word_length(text) ?: 1)
        if (is_in_word(*text))
            add_if_new(&search->words, text, word_length(text));
}

static void scan_text(struct search *search, const char *text, const char *folder);

static void add_path(struct header *header, const char *path)
{
    SCOPED char *quoted = json_text(path);
    if (!header->paths || !strstr(header->paths, quoted))
        json_append(&header->paths, format("%s", quoted));
    header->has_absolute_path |= path[0] == '/';
}

/* True if there is such a file. A name that was only `guessed` may be that of a program or of its data. */
static bool scan_header(struct search *search, const char *folder, const char *name, bool guessed)
{
    struct scan *found = &search->found;
    SCOPED char *path = name[0] == '/' ? format("%s", name) : format("%s/%s", folder, name);
    SCOPED char *real_path = realpath(path, NULL);
    if (!real_path)
        return false;
    for (size_t i = 0; i < found->header_count; i++)
        if (strcmp(found->headers[i].real_path, real_path) == 0) {
            add_path(&found->headers[i], path);
            return true;
        }
    size_t size;
    SCOPED char *contents = read_file(real_path, &size);
    if (!contents || (guessed && strlen(contents) < size))
        return false;
    if (found->header_count == MAX_HEADERS)
        return found->is_truncated = true;
    struct header header = {.real_path = format("%s", real_path), .text = format("%s", contents)};
    add_path(&header, path);
    found->headers = checked(realloc(found->headers, (found->header_count + 1) * sizeof header));
    found->headers[found->header_count++] = header;
    if (guessed)
        found->hash = hash_text(found->hash, name);
    *strrchr(path, '/') = '\0';
    add_if_new(&search->header_folders, path, strlen(path));
    scan_text(search, contents, path);
    return true;
}

/* Drivers search in different orders, so every file that the name could mean is taken. */
static void scan_include(struct search *search, const char *operand, const char *folder)
{
    SCOPED char *name = checked(strndup(operand + 1, strcspn(operand + 1, "\">\n")));
    bool exists = scan_header(search, folder, name, false);
    for (size_t i = 0; i < search->folders.count; i++)
        exists |= scan_header(search, search->folders.all[i], name, false);
    if (!exists)
        scan_header(search, ".", name, false);
}

static void scan_text(struct search *search, const char *text, const char *folder)
{
    search->found.hash = hash_text(search->found.hash, text);
    for (const char *mark = text; (mark = strchr(mark, '#')); mark++) {
        const char *directive = after_blanks(mark + 1);
        const char *operand = after_blanks(directive + word_length(directive));
        if (strncmp(directive, "define", 6) == 0)
            add_text(&search->definitions, operand, line_length(operand));
        if (strncmp(directive, "include", 7) != 0)
            continue;
        /* Elsewhere in a line, these are just words in a comment. */
        bool is_directive = starts_line(text, mark);
        search->found.has_includes |= is_directive;
        if (*operand == '"' || *operand == '<')
            scan_include(search, operand, folder);
        else if (is_directive)
            add_words(search, operand, line_length(operand));
    }
}

/* Whether the name is made of the words and of punctuation, as whatever macros paste together is. */
static bool can_spell(const struct texts *words, const char *name)
{
    size_t length = strlen(name);
    bool reached[NAME_MAX + 1] = {true}, ends_in_word = false;
    for (size_t at = 0; at < length && length <= NAME_MAX; at++) {
        reached[at + 1] |= reached[at] && !is_in_word(name[at]);
        for (size_t i = 0; reached[at] && i < words->count; i++) {
            size_t step = strlen(words->all[i]);
            if (strncmp(name + at, words->all[i], step) == 0) {
                reached[at + step] = true;
                ends_in_word |= at + step == length;
            }
        }
    }
    return ends_in_word;
}

static int by_bytes(const struct dirent **one, const struct dirent **other)
{
    return strcmp((*one)->d_name, (*other)->d_name);
}

static void scan_spelled_names(struct search *search, const char *folder, int steps_up)
{
    SCOPED char *listed = format("%s/", folder);
    SCOPED struct dirent **items = NULL;
    search->found.is_truncated |= ++search->listings > MAX_LISTINGS;
    int count = search->found.is_truncated ? 0 : scandir(listed, &items, NULL, by_bytes);
    for (int i = 0; i < count; i++) {
        SCOPED struct dirent *item = items[i];
        bool leads_up = strcmp(item->d_name, "..") == 0;
        if ((leads_up && !steps_up) || !can_spell(&search->words, item->d_name) ||
            scan_header(search, folder, item->d_name, true))
            continue;
        SCOPED char *inner = format("%s/%s", folder, item->d_name);
        scan_spelled_names(search, inner, leads_up ? steps_up - 1 : 0);
    }
}

/* A header that is found this way may define further macros and name further headers. */
static void scan_headers_named_by_macros(struct search *search)
{
    enum { MAX_STEPS_UP = 4 };
    size_t known;
    do {
        known = search->found.header_count;
        for (size_t word = 0; word < search->words.count; word++)
            for (size_t i = 0; i < search->definitions.count; i++) {
                const char *definition = search->definitions.all[i], *name = search->words.all[word];
                if (word_length(definition) == strlen(name) && strncmp(definition, name, strlen(name)) == 0)
                    add_words(search, definition, strlen(definition));
            }
        scan_spelled_names(search, ".", MAX_STEPS_UP);
        for (size_t i = 0; i < search->folders.count; i++)
            scan_spelled_names(search, search->folders.all[i], MAX_STEPS_UP);
        for (size_t i = 0, count = search->header_folders.count; i < count; i++)
            scan_spelled_names(search, search->header_folders.all[i], MAX_STEPS_UP);
        scan_spelled_names(search, "", 0);
    } while (search->found.header_count > known);
}

struct scan scan_source(const char *source, const char *options)
{
    struct search search = {0};
    SCOPED char *own_options = format("%s", options);
    scan_options(&search, own_options);
    scan_text(&search, source, ".");
    if (search.words.count)
        scan_headers_named_by_macros(&search);
    free_texts(&search.folders);
    free_texts(&search.header_folders);
    free_texts(&search.definitions);
    free_texts(&search.words);
    return search.found;
}

void free_scan(struct scan *scan)
{
    for (size_t i = 0; i < scan->header_count; i++) {
        free(scan->headers[i].real_path);
        free(scan->headers[i].text);
        free(scan->headers[i].paths);
    }
    free(scan->headers);
}
