/* The functions of imports.c. */
#include <link.h>
#include <stdint.h>

int sc_contains(const struct dl_phdr_info *library, uintptr_t address);
void sc_replace_imports(const struct dl_phdr_info *library, void *(*replacement)(const char *name));
