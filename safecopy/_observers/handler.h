/* The functions that the C files call in one another. */
#include <signal.h>
#include <stddef.h>
#include <stdint.h>

/* handler.c */
extern uintptr_t sc_python_address; /* of a function in Python's own code */
void sc_ensure_installed(void);
int sc_open_for_call(const void *buffer, size_t size, int is_write);
void sc_record_call(const void *buffer, size_t size, int is_write);
void sc_close_after_call(int opened);
int sc_exchange_segv_action(const struct sigaction *new, struct sigaction *old);
int sc_protect(uintptr_t start, uintptr_t end, int protection);

/* counts.c */
void sc_clear_counts(void);

/* libc_hooks.c */
int sc_hook_libraries(void);
