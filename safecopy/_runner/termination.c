/* Delays a fatal signal, such as SIGTERM, just long enough for Python to make the final report.
 *
 * A handler written in Python would not do: it runs only between bytecodes, so a process that is
 * inside a long C call would survive the signal. With this handler, one of three things happens:
 *
 *   1. The main thread reaches its next bytecode, and makes the report.
 *   2. The main thread is blocked without the GIL, as in a wait for a stream. A new thread makes
 *      the report.
 *   3. The GIL is never released. After a second, the process ends with no report.
 */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { MILLISECONDS_FOR_MAIN_THREAD = 50, SECONDS_TO_START = 1, SECONDS_TO_REPORT = 10 };

typedef int (*Callback)(void *);

static int (*add_pending_call)(Callback, void *);
static Callback report;
static volatile sig_atomic_t owner;    /* the process that has a report to make, or 0 */
static volatile sig_atomic_t received; /* the first signal, or 0 */

static void set_handler(int number, void (*handler)(int)) {
    /* SA_RESTART, so that the program's blocked calls do not fail with EINTR and carry on. */
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART | SA_ONSTACK};
    sigaction(number, &action, NULL);
}

static int has_handler(int number, void (*handler)(int)) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == handler;
}

/* End the process with this signal's default action. */
static void die(int number) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    set_handler(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
}

/* The SIGALRM handler, for a report that did not start or did not finish in time. */
static void on_deadline(int unused) {
    static const char line[] =
        "safecopy: incomplete: a signal ended the program inside a call that did not return, "
        "so there is no summary.\n";
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&output, 1, 0) == 1 && output.revents == POLLOUT)
        (void)!write(STDERR_FILENO, line, sizeof line - 1);
    die(received);
}

static void *report_from_thread(void *unused) {
    poll(NULL, 0, MILLISECONDS_FOR_MAIN_THREAD);
    if (owner)
        report(NULL);
    return NULL;
}

static void on_signal(int number) {
    /* A library that has replaced this handler may chain to it. The library would not have chained
     * to SIG_DFL, so such a call must do nothing. */
    if (!has_handler(number, on_signal))
        return;
    if (owner != getpid())
        die(number);
    if (!__sync_bool_compare_and_swap(&received, 0, number))
        return; /* a repeat: `timeout` signals both the process and its group */

    int saved = errno;
    sigset_t deadline;
    pthread_t thread;
    sigemptyset(&deadline);
    sigaddset(&deadline, SIGALRM);
    set_handler(SIGALRM, on_deadline);
    pthread_sigmask(SIG_UNBLOCK, &deadline, NULL);
    alarm(SECONDS_TO_START);
    /* These two calls take locks that the interrupted code may hold. If they deadlock, the alarm
     * ends the process. */
    add_pending_call(report, NULL);
    pthread_create(&thread, NULL, report_from_thread, NULL);
    errno = saved;
}

/* Make a caught signal call `callback` in this process. `adder` is Py_AddPendingCall. */
void sc_start(int (*adder)(Callback, void *), Callback callback) {
    add_pending_call = adder;
    report = callback;
    received = 0;
    owner = getpid();
}

/* Install the handler for this signal, unless the signal is ignored or already has a handler. */
void sc_catch(int number) {
    if (has_handler(number, SIG_DFL))
        set_handler(number, on_signal);
}

/* Extend the deadline, now that the report has started. Returns the signal that was received. */
int sc_begin_report(void) {
    alarm(SECONDS_TO_REPORT);
    return received;
}

/* Stop delaying signals. If one has already been received, end the process with it now. */
void sc_finish(void) {
    int was_owner = owner == getpid();
    owner = 0;
    if (was_owner && received)
        die(received);
}
