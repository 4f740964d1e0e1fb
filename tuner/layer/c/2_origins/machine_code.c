/* Intel's CPU runtime gives an ELF file that holds LLVM bitcode and the object file that was compiled from it. Both
   name their source by the number of builds so far, and that name moves other bytes about. */
#include "machine_code.h"

#include <elf.h>

#include "../1_base/hash.h"
#include "../1_base/support.h"
#include "pyopencl.h"

struct bytes {
    const unsigned char *data;
    size_t size;
};

/* Empty unless all of it is there. */
static struct bytes part(struct bytes whole, uint64_t start, uint64_t size)
{
    bool fits = start <= whole.size && size <= whole.size - start;
    return (struct bytes){whole.data + (fits ? start : 0), fits ? size : 0};
}

static bool starts_with(struct bytes bytes, const char *magic)
{
    return bytes.size >= strlen(magic) && memcmp(bytes.data, magic, strlen(magic)) == 0;
}

/* It has no sections unless the file is a 64-bit ELF file with a whole table of them. */
static Elf64_Ehdr header_of(struct bytes file)
{
    Elf64_Ehdr header = {0};
    if (file.size >= sizeof header && starts_with(file, ELFMAG "\2\1"))
        memcpy(&header, file.data, sizeof header);
    if (header.e_shentsize != sizeof(Elf64_Shdr) || !part(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)).size)
        header.e_shnum = 0;
    return header;
}

static struct bytes section_at(struct bytes file, size_t index, Elf64_Shdr *section)
{
    Elf64_Ehdr header = header_of(file);
    *section = (Elf64_Shdr){0};
    if (index < header.e_shnum)
        memcpy(section, file.data + header.e_shoff + index * sizeof *section, sizeof *section);
    return part(file, section->sh_offset, section->sh_type == SHT_NOBITS ? 0 : section->sh_size);
}

static uint64_t hash_name(uint64_t hash, struct bytes file, size_t table, size_t start)
{
    Elf64_Shdr section;
    struct bytes names = section_at(file, table, &section), name = part(names, start, names.size - start);
    return hash_bytes(hash, name.data, strnlen((const char *)name.data, name.size));
}

static uint64_t hash_symbols(uint64_t hash, struct bytes file, struct bytes symbols, size_t name_table)
{
    Elf64_Sym symbol;
    for (size_t at = 0; at + sizeof symbol <= symbols.size; at += sizeof symbol) {
        memcpy(&symbol, symbols.data + at, sizeof symbol);
        if (ELF64_ST_TYPE(symbol.st_info) != STT_FILE)
            hash = hash_name(hash, file, name_table, symbol.st_name);
        symbol.st_name = 0;
        hash = hash_bytes(hash, &symbol, sizeof symbol);
    }
    return hash;
}

static uint64_t hash_object(uint64_t hash, struct bytes file)
{
    Elf64_Ehdr header = header_of(file);
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        struct bytes contents = section_at(file, i, &section);
        hash = hash_name(hash, file, header.e_shstrndx, section.sh_name);
        if (section.sh_type == SHT_SYMTAB)
            hash = hash_symbols(hash, file, contents, section.sh_link);
        else if (section.sh_type != SHT_STRTAB || section.sh_flags & SHF_ALLOC)
            hash = hash_bytes(hash_number(hash, section.sh_size), contents.data, contents.size);
    }
    return hash;
}

program_key key_of_machine_code(const unsigned char *binary, size_t size)
{
    if (!header_of((struct bytes){binary, size}).e_shnum)
        return key_of_binary(binary, size);
    SCOPED unsigned char *copy = copy_bytes(binary, size);
    blank_random_name(copy, size);
    struct bytes file = {copy, size};
    uint64_t hash = 0;
    bool has_object = false;
    for (size_t i = 0; i < header_of(file).e_shnum; i++) {
        Elf64_Shdr section;
        struct bytes contents = section_at(file, i, &section);
        Elf64_Ehdr inner = header_of(contents);
        if (inner.e_shnum && inner.e_type == ET_REL) {
            has_object = true;
            hash = hash_object(hash, contents);
        } else if (!starts_with(contents, "BC\xc0\xde")) {
            hash = hash_bytes(hash, contents.data, contents.size);
        }
    }
    return has_object ? hash | 1 : key_of_binary(binary, size);
}
