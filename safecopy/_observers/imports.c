/* Redirects the calls that one loaded library makes to functions of other libraries.
 *
 * A library makes such calls through a table of addresses, its global offset table. An import is
 * replaced by changing its entry there.
 */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "imports.h"

#if defined(__x86_64__)
#define IS_TABLE_ENTRY(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_TABLE_ENTRY(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#else
#define IS_TABLE_ENTRY(type) 0
#endif

struct layout {
    uintptr_t base, read_only_start, read_only_end; /* the pages made read-only by RELRO */
    uintptr_t tags[DT_NUM];                         /* the dynamic section's values, by tag */
};

/* glibc's loader adds the base to the addresses in a dynamic section. Other loaders do not. */
static const void *address_of(const struct layout *layout, int tag) {
    uintptr_t value = layout->tags[tag];
    return (void *)(value < layout->base ? layout->base + value : value);
}

static void replace_entry(const struct layout *layout, void **entry, void *function) {
    uintptr_t page = (uintptr_t)entry & -(uintptr_t)getpagesize();
    int is_read_only = layout->read_only_start <= page && page < layout->read_only_end;
    if (is_read_only && mprotect((void *)page, 1, PROT_READ | PROT_WRITE)) return;
    *entry = function;
    if (is_read_only) mprotect((void *)page, 1, PROT_READ);
}

static void replace_entries(const struct layout *layout, int table_tag, int size_tag,
                            void *(*replacement)(const char *)) {
    const Elf64_Rela *relocations = address_of(layout, table_tag);
    const Elf64_Sym *symbols = address_of(layout, DT_SYMTAB);
    const char *names = address_of(layout, DT_STRTAB);
    for (size_t n = 0; n < layout->tags[size_tag] / sizeof *relocations; n++) {
        if (!IS_TABLE_ENTRY(ELF64_R_TYPE(relocations[n].r_info))) continue;
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[n].r_info)];
        if (symbol->st_shndx != SHN_UNDEF) continue;
        void *function = replacement(names + symbol->st_name);
        void **entry = (void **)(layout->base + relocations[n].r_offset);
        if (function && *entry != function) replace_entry(layout, entry, function);
    }
}

/* Is the address in the library's code or data? */
int sc_contains(const struct dl_phdr_info *library, uintptr_t address) {
    for (int n = 0; n < library->dlpi_phnum; n++) {
        const ElfW(Phdr) *part = &library->dlpi_phdr[n];
        if (address - (library->dlpi_addr + part->p_vaddr) < part->p_memsz) return 1;
    }
    return 0;
}

/* `replacement` returns the function to call in place of the one with that name, or NULL. */
void sc_replace_imports(const struct dl_phdr_info *library, void *(*replacement)(const char *)) {
    struct layout layout = {.base = library->dlpi_addr};
    uintptr_t page_mask = -(uintptr_t)getpagesize();
    for (int n = 0; n < library->dlpi_phnum; n++) {
        const ElfW(Phdr) *part = &library->dlpi_phdr[n];
        uintptr_t start = layout.base + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_GNU_RELRO)
            layout.read_only_start = start & page_mask, layout.read_only_end = end & page_mask;
        if (part->p_type != PT_DYNAMIC) continue;
        for (const ElfW(Dyn) *item = (void *)start; item->d_tag != DT_NULL; item++)
            if (item->d_tag < DT_NUM) layout.tags[item->d_tag] = item->d_un.d_val;
    }
    replace_entries(&layout, DT_JMPREL, DT_PLTRELSZ, replacement);
    replace_entries(&layout, DT_RELA, DT_RELASZ, replacement);
}
