/* What handler.c and libc_hooks.c call of each other. */
#include <signal.h>
#include <stddef.h>

/* handler.c */
int sc_open_for_call(const void *buffer, size_t size, int is_write);
void sc_note_call(const void *buffer, size_t size, int is_write);
void sc_close_after_call(int opened);
int sc_exchange_segv_action(const struct sigaction *new, struct sigaction *old);

/* libc_hooks.c */
void sc_hook_libraries(void);
