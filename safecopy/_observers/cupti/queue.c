/* The queue of records, which any thread appends to and Python empties.
 *
 * A record refers to a text, such as a kernel's name, by a number. Each text is stored once.
 */
#include <Python.h>
#include <pthread.h>
#include <stdatomic.h>

#include "callback.h"

#define CAPACITY (1 << 19)   /* words. subscription.py reads `sc_capacity`. */
#define REQUEST_AT (1 << 16) /* at this many words, the main thread is asked to empty the queue */
#define MAX_TEXTS (1 << 15)

const size_t sc_capacity = CAPACITY;
word sc_records_pushed; /* in all, with the lost ones. Python reads this without the mutex. */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static word queue[CAPACITY];
static size_t queue_length;
static word lost_records, guard_suspensions; /* since the last sc_take */
static int (*_Atomic suspend_guards)(int);   /* sc_suspend of handler.c, once there are guards */
static PyObject *_Atomic empty_queue;        /* a Python function, or NULL when not listening */
static atomic_int is_requested;

static int run_request(void *unused) {
    is_requested = 0;
    if (!empty_queue) return 0;
    PyObject *result = PyObject_CallNoArgs(empty_queue);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Py_AddPendingCall needs no GIL. */
static void request_emptying(void) {
    if (!empty_queue || sc_is_python_ending() || atomic_exchange(&is_requested, 1)) return;
    if (Py_AddPendingCall(run_request, NULL)) is_requested = 0;
}

/* Open all page guards, and return the `suspensions` for sc_push. Python closes the guards again
 * when it has applied that record, and so knows which of them are still needed. */
int sc_open_guards(void) {
    int (*suspend)(int) = suspend_guards;
    if (suspend) suspend(1);
    return suspend != NULL;
}

/* After one record is lost, all are until Python has emptied the queue. So those in the queue have
 * no gap between them. */
void sc_push(const word *record, size_t length, int suspensions) {
    pthread_mutex_lock(&mutex);
    if (lost_records || queue_length + length > CAPACITY) {
        lost_records++;
    } else {
        memcpy(queue + queue_length, record, length * sizeof *record);
        queue_length += length;
    }
    sc_records_pushed++, guard_suspensions += suspensions;
    int is_long = queue_length >= REQUEST_AT;
    pthread_mutex_unlock(&mutex);
    if (is_long || (suspensions && suspend_guards(0))) request_emptying();
}

/* Move the records to `taken`, and return their length in words. */
size_t sc_take(word *taken, word counts[3]) {
    pthread_mutex_lock(&mutex);
    size_t length = queue_length;
    memcpy(taken, queue, length * sizeof *queue);
    counts[0] = sc_records_pushed, counts[1] = lost_records, counts[2] = guard_suspensions;
    queue_length = lost_records = guard_suspensions = 0;
    pthread_mutex_unlock(&mutex);
    return length;
}

/* The caller keeps `function` alive. */
void sc_set_emptier(PyObject *function) { empty_queue = function; }
void sc_set_guards(int (*suspend)(int)) { suspend_guards = suspend; }

/* Texts */

static wchar_t *texts[2 * MAX_TEXTS]; /* a hash table. A text's number is its index, plus 1. */
static size_t text_count;

/* Return the text's number, or 0 if it is new and the table is full. */
word sc_intern(const wchar_t *text) {
    size_t at = 0;
    for (const wchar_t *each = text; *each; each++) at = at * 31 + *each;
    pthread_mutex_lock(&mutex);
    while (texts[at %= 2 * MAX_TEXTS] && wcscmp(texts[at], text)) at++;
    if (!texts[at] && text_count < MAX_TEXTS) texts[at] = wcsdup(text), text_count++;
    word number = texts[at] ? at + 1 : 0;
    pthread_mutex_unlock(&mutex);
    return number;
}

word sc_intern_bytes(const char *text) {
    wchar_t wide[MAX_TEXT] = {0};
    for (size_t n = 0; text && text[n] && n < MAX_TEXT - 1; n++) wide[n] = (unsigned char)text[n];
    return sc_intern(wide);
}

const wchar_t *sc_text(word number) { return number ? texts[number - 1] : L""; }
