/* The functions that the C files call in one another. */
#include <stddef.h>
#include <stdint.h>
#include <wchar.h>

typedef uint64_t word;

#define MAX_TEXT 1024 /* characters, with the terminator */

/* queue.c */
void sc_push(const word *record, size_t length, int suspensions);
int sc_open_guards(void);
word sc_intern(const wchar_t *text);
word sc_intern_bytes(const char *text);

/* call_sites.c */
word sc_call_site(void);
int sc_is_python_ending(void);

/* own_calls.c */
extern __thread int sc_is_own_call;

/* callback.c */
int sc_is_listened_for(const char *name);
