/* Marks the driver calls that PyCUDA and safecopy make, so that they are not taken for foreign.
 *
 * CUPTI does not say who made a call. So PyCUDA's imports of the driver's functions are replaced
 * with wrappers that set a flag. That covers the calls in PyCUDA's destructors and pools too.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "../imports.h"
#include "callback.h"

__thread int sc_is_own_call;

/* For the calls that safecopy makes without PyCUDA. */
void sc_set_own_call(int is_own) { sc_is_own_call = is_own; }

/* Each function that is listened for takes at most 11 integers or pointers. On x86-64 and ARM64, a
 * function ignores further arguments, so one signature serves for all. */
#define PARAMETERS \
    word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k
#define SIXTEEN(X, n) \
    X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7) \
    X(n##8) X(n##9) X(n##A) X(n##B) X(n##C) X(n##D) X(n##E) X(n##F)
#define FOR_EACH_WRAPPER(X) \
    SIXTEEN(X, 0x0) SIXTEEN(X, 0x1) SIXTEEN(X, 0x2) SIXTEEN(X, 0x3) \
    SIXTEEN(X, 0x4) SIXTEEN(X, 0x5) SIXTEEN(X, 0x6) SIXTEEN(X, 0x7)
#define MAX_WRAPPERS 0x80

static int (*wrapped[MAX_WRAPPERS])(PARAMETERS);

#define DEFINE_WRAPPER(n) \
    static int wrapper_##n(PARAMETERS) { \
        sc_is_own_call++; \
        int status = wrapped[n](a, b, c, d, e, f, g, h, i, j, k); \
        sc_is_own_call--; \
        return status; \
    }
FOR_EACH_WRAPPER(DEFINE_WRAPPER)

#define NAME_WRAPPER(n) wrapper_##n,
static void *const wrappers[] = {FOR_EACH_WRAPPER(NAME_WRAPPER)};

static void *driver;

static void *wrapper_for(const char *name) {
    void *function = sc_is_listened_for(name) ? dlsym(driver, name) : NULL;
    for (int n = 0; function && n < MAX_WRAPPERS; n++)
        if (!wrapped[n] || wrapped[n] == function) return wrapped[n] = function, wrappers[n];
    return NULL;
}

static int copy_if_named(struct dl_phdr_info *library, size_t size, void *wanted) {
    struct dl_phdr_info *found = wanted;
    if (strcmp(library->dlpi_name, found->dlpi_name)) return 0;
    found->dlpi_addr = library->dlpi_addr;
    found->dlpi_phdr = library->dlpi_phdr, found->dlpi_phnum = library->dlpi_phnum;
    return 1;
}

/* Wrap the driver calls of the library that `dlopen` gave the handle `caller` for. */
void sc_mark_calls_of(void *caller, void *driver_handle) {
    struct link_map *loaded;
    if (dlinfo(caller, RTLD_DI_LINKMAP, &loaded)) return;
    struct dl_phdr_info library = {.dlpi_name = loaded->l_name};
    driver = driver_handle;
    if (dl_iterate_phdr(copy_if_named, &library)) sc_replace_imports(&library, wrapper_for);
}
