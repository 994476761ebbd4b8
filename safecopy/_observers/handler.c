/* Sets page guards, and handles the faults on them.
 *
 * The SIGSEGV handler records a fault, opens the guard so that the access can finish, and
 * schedules a Python callback. Python then takes the recorded faults, and closes the guard
 * again.
 *
 * The file needs no Python headers: sc_start receives pointers to the few Python functions that
 * it calls. The signal handler calls only Py_AddPendingCall and faulthandler's stack dump, which
 * both work without the GIL.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "handler.h"

#define MAX_GUARDS 16384 /* each can cost two of the 65,530 mappings that Linux allows */
#define MAX_FAULTS 64
#define MAX_TEXT (1 << 20)
#define MAX_DUMP_SLEEPS 1000 /* sleeps of 0.1 ms, while waiting for the main thread's stack */
/* With this TLS model, an access never calls malloc, and so is safe in a signal handler. */
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))

/* Not every system reports whether a fault was a write: ARM and some sandboxes do not. */
#if defined(__x86_64__)
#define INSTRUCTION(context) (context)->uc_mcontext.gregs[REG_RIP]
#elif defined(__aarch64__)
#define INSTRUCTION(context) (context)->uc_mcontext.pc
#else
#define INSTRUCTION(context) 0
#endif
#if defined(__x86_64__) && !defined(NO_ERROR_CODE)
#define HAS_WRITE_BIT(context) ((context)->uc_mcontext.gregs[REG_ERR] & 2)
#else
#define HAS_WRITE_BIT(context) 0
#endif

enum { OPEN = PROT_READ | PROT_WRITE };

/* A run of guarded pages. `current` differs from `protection` while the guard is open. */
struct guard { uintptr_t start, end; int protection, current; };

/* fault_handler.py reads this layout. `is_call` means a system call, and `is_native` a thread
 * that runs no Python. `dump_start` and `dump_end` are offsets into `stack_text`. */
struct fault {
    uint64_t address, instruction, is_write, is_call, thread, is_native, dump_start, dump_end;
};

static struct guard guards[MAX_GUARDS]; /* in order of address */
static struct fault faults[MAX_FAULTS];
static char stack_text[MAX_TEXT]; /* the faults' Python stacks */
static size_t stack_text_size;
static atomic_int guard_count;
static int fault_count, is_any_opened, suspensions;
static int open_calls; /* nonzero while a system call needs the opened guards to stay open */
unsigned long sc_protection_changes; /* the number of calls to mprotect */
static atomic_flag spin_lock = ATOMIC_FLAG_INIT;
int sc_needs_attention; /* whether Python has faults to take, or guards to close */

static struct sigaction previous_action; /* the SIGSEGV handler that ours replaced most recently */
static struct sigaction original_action; /* the SIGSEGV handler from before sc_start */
static int dump_signal;
static pid_t process_id;
static atomic_int is_callback_wanted, is_callback_scheduled, is_dump_wanted, is_dump_done;
static pthread_t main_thread;
static void (*dump_stack)(int);
static int (*add_pending_call)(int (*)(void *), void *);
static void *(*call_python)(void *);
static void (*release_python)(void *);
static void *(*get_thread)(void);
static void (*pause_tracing)(void *), (*resume_tracing)(void *);
static void *callback;
uintptr_t sc_python_address;

PER_THREAD int exemptions, is_forwarding, has_unblocked;
/* Nonzero while this thread holds the lock or dumps its stack. A libc hook that runs meanwhile
 * would deadlock if it took the lock. */
PER_THREAD volatile int must_not_lock;
PER_THREAD unsigned long retried_at; /* sc_protection_changes at this thread's last retry */

static void lock(void) {
    must_not_lock++;
    while (atomic_flag_test_and_set(&spin_lock)) sched_yield();
}

static void unlock(void) {
    sc_needs_attention = fault_count || is_any_opened;
    atomic_flag_clear(&spin_lock);
    must_not_lock--;
}

/* The table of guards */

static void install_handler(void);

static int call_mprotect(uintptr_t start, uintptr_t end, int protection) {
    sc_protection_changes++;
    return !mprotect((void *)start, end - start, protection);
}

static int set_protection(struct guard *guard, int current) {
    if (guard->current != current && call_mprotect(guard->start, guard->end, current))
        guard->current = current;
    return guard->current == current;
}

/* Return the first guard that ends after the address, or else the end of the table. */
static struct guard *first_guard_after(uintptr_t address) {
    int low = 0, high = guard_count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (guards[middle].end <= address) low = middle + 1;
        else high = middle;
    }
    return &guards[low];
}

static int starts_before(const struct guard *guard, uintptr_t address) {
    return guard < guards + guard_count && guard->start < address;
}

/* Give pages a protection, and replace, trim or split the guards that they overlap. Returns 0 if
 * some pages are left with less protection than they should have. */
static int protect(uintptr_t start, uintptr_t end, int protection) {
    struct guard *first = first_guard_after(start), *past_last = first, pieces[3];
    int count = 0, current = suspensions ? OPEN : protection, is_unchanged = 1, succeeded = 1;
    uintptr_t guarded = 0;
    for (; starts_before(past_last, end); past_last++) {
        guarded += (past_last->end < end ? past_last->end : end)
            - (past_last->start > start ? past_last->start : start);
        is_unchanged &= past_last->current == current;
    }
    is_unchanged &= current == OPEN || guarded == end - start;
    /* The table is too full to add or split a guard, so open whole guards instead. */
    if (guard_count - (past_last - first) > MAX_GUARDS - 3) {
        if (first < past_last && first->start < start) start = first->start, succeeded = 0;
        if (first < past_last && past_last[-1].end > end) end = past_last[-1].end, succeeded = 0;
        if (protection != OPEN) succeeded = 0;
    }
    if (!is_unchanged && current != OPEN) install_handler();
    if (succeeded && !is_unchanged) succeeded = call_mprotect(start, end, current);
    if (!succeeded) call_mprotect(start, end, protection = OPEN);

    if (first < past_last && first->start < start)
        pieces[count] = *first, pieces[count++].end = start;
    if (protection != OPEN) pieces[count++] = (struct guard){start, end, protection, current};
    if (first < past_last && past_last[-1].end > end)
        pieces[count] = past_last[-1], pieces[count++].start = end;
    memmove(first + count, past_last, (guards + guard_count - past_last) * sizeof *guards);
    memcpy(first, pieces, count * sizeof *guards);
    guard_count += count - (past_last - first);
    return succeeded;
}

/* Close every guard, or open every guard during a suspension. While a system call needs opened
 * guards, closing is left for later. */
static void restore_all(void) {
    is_any_opened = open_calls && !suspensions;
    for (struct guard *guard = guards; !is_any_opened && guard < guards + guard_count; guard++)
        set_protection(guard, suspensions ? OPEN : guard->protection);
}

static void lift_all(void) {
    sc_clear_counts();
    for (; guard_count; guard_count--)
        call_mprotect(guards[guard_count - 1].start, guards[guard_count - 1].end, OPEN);
}

/* Runs in the child. The thread that forked holds the lock, and is now the main thread. */
static void after_fork(void) {
    lift_all();
    fault_count = stack_text_size = open_calls = is_callback_scheduled = 0;
    process_id = getpid(), main_thread = pthread_self();
    unlock();
}

/* Python stacks
 *
 * faulthandler can only write a stack to a file descriptor, and the program is free to close or
 * reuse any descriptor. So a short-lived child process writes the stack. The child shares this
 * process's memory and the calling thread's state, but has its own table of descriptors. It
 * sends no SIGCHLD, and the program's `wait` does not see it.
 */

static int dump_in_child(void *unused) {
    close(0); /* so that the new file gets descriptor 0, which faulthandler writes to */
    if (syscall(SYS_memfd_create, "safecopy-stack", 0) != 0) return 1;
    dump_stack(dump_signal);
    ssize_t size = pread(0, stack_text + stack_text_size, MAX_TEXT - stack_text_size, 0);
    if (size > 0) stack_text_size += size;
    return size < 0;
}

/* Append this thread's Python stack to `stack_text`. Returns 0 if the system refused. */
static int dump_own_stack(void) {
    static _Alignas(16) char stack[1 << 17];
    sigset_t all, before;
    int status = 1;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    must_not_lock++;
    pid_t child = clone(dump_in_child, stack + sizeof stack, CLONE_VM | CLONE_VFORK, NULL);
    if (child > 0) waitpid(child, &status, __WCLONE);
    must_not_lock--;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !status;
}

static void on_dump_request(int signal) {
    int saved = errno;
    if (atomic_exchange(&is_dump_wanted, 0)) {
        dump_own_stack();
        is_dump_done = 1;
    }
    errno = saved;
}

/* A thread with no Python stack, such as OpenMP's, is assumed to be working for the main
 * thread's current line. Only the main thread can read its own stack safely, so a signal asks it
 * to. */
static void dump_main_stack(void) {
    struct sigaction current;
    sigaction(dump_signal, NULL, &current);
    /* The program has installed its own handler for the signal. */
    if (current.sa_handler != on_dump_request) return;
    is_dump_done = 0;
    is_dump_wanted = 1;
    pthread_kill(main_thread, dump_signal);
    for (int sleeps = 0; !is_dump_done; sleeps++) {
        if (sleeps >= MAX_DUMP_SLEEPS && atomic_exchange(&is_dump_wanted, 0)) return;
        nanosleep(&(struct timespec){0, 100000}, NULL);
    }
}

/* The fault handler */

static int run_callback(void *);

/* Have Python call `callback` in the main thread, as soon as it can. */
void sc_schedule_callback(void) {
    is_callback_wanted = 1;
    if (!atomic_exchange(&is_callback_scheduled, 1) && add_pending_call(run_callback, NULL))
        is_callback_scheduled = 0;
}

/* Under a profiler or a coverage tool, Python 3.11 never gets past the start of a function while
 * one pending call is running and another is queued. The arguments are PyThreadState_Get,
 * PyThreadState_EnterTracing and PyThreadState_LeaveTracing, which hide the callback from both. */
void sc_hide_callback(void *(*get)(void), void (*enter)(void *), void (*leave)(void *)) {
    get_thread = get, pause_tracing = enter, resume_tracing = leave;
}

/* Python 3.13 can miss a pending call that is added while another is running. So a request that
 * arrives during the callback is scheduled only after the callback has returned. */
static int run_callback(void *unused) {
    is_callback_wanted = 0;
    if (get_thread) pause_tracing(get_thread());
    void *result = call_python(callback);
    if (get_thread) resume_tracing(get_thread());
    if (result) release_python(result);
    is_callback_scheduled = 0;
    if (is_callback_wanted) sc_schedule_callback();
    return result ? 0 : -1;
}

static void record_fault(struct fault new) {
    if (fault_count == MAX_FAULTS) return;
    new.thread = pthread_self(), new.dump_start = stack_text_size;
    new.is_native = dump_own_stack() && stack_text_size == new.dump_start;
    if (new.is_native && !pthread_equal(main_thread, pthread_self())) dump_main_stack();
    new.dump_end = stack_text_size;
    faults[fault_count++] = new;
}

/* Without a write bit, a write is first recorded as a read. Reads are then allowed, and the same
 * instruction faults again. If this is such a second fault, correct the record and return 1. */
static int upgrade_to_write(uintptr_t address, uintptr_t instruction) {
    for (struct fault *old = faults; old < faults + fault_count; old++)
        if (old->thread == pthread_self() && old->instruction == instruction
            && old->address == address)
            return old->is_write = 1;
    return 0;
}

/* Returns 1 if the access should be tried again, or 0 for a real crash.
 *
 * Another thread may have opened or lifted the guard since the fault. So a fault that no guard
 * explains is a crash only if no protection has changed since this thread's last retry.
 */
static int handle_guard_fault(uintptr_t address, const ucontext_t *context) {
    int is_ours = 0, is_recorded = 0;
    lock();
    struct guard *guard = first_guard_after(address);
    if (starts_before(guard, address + 1) && guard->current != OPEN) {
        /* A source's guard faults only on a write. A destination's guard that now allows reads
         * may have been opened by another thread after a read faulted, so retry before assuming
         * a write. */
        int is_write = HAS_WRITE_BIT(context) || guard->protection == PROT_READ;
        if (!is_write && guard->current == PROT_READ && retried_at != sc_protection_changes) {
            is_ours = 1, retried_at = sc_protection_changes;
        } else {
            is_write |= guard->current == PROT_READ;
            is_recorded = !exemptions;
            if (is_recorded && !(is_write && upgrade_to_write(address, INSTRUCTION(context))))
                record_fault((struct fault){address, INSTRUCTION(context), is_write});
            is_ours = set_protection(guard, is_write || exemptions ? OPEN : PROT_READ);
            is_any_opened = 1;
        }
    } else if (retried_at != sc_protection_changes) {
        is_ours = 1, retried_at = sc_protection_changes;
    }
    unlock();
    if (is_recorded) sc_schedule_callback();
    return is_ours;
}

static void on_fault(int, siginfo_t *, void *);
static int is_our_action(const struct sigaction *action) {
    return action->sa_sigaction == on_fault;
}

/* Forward a real crash to the handler that ours replaced. If that handler had replaced ours
 * earlier, it may forward the crash back. The crash then goes to the original handler. */
static void forward_crash(int signal, siginfo_t *details, void *context) {
    struct sigaction ours, current, next = is_forwarding ? original_action : previous_action;
    struct sigaction default_action = {.sa_handler = SIG_DFL};
    sigaction(signal, next.sa_flags & SA_RESETHAND ? &default_action : &next, &ours);
    if (next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN) {
        /* A signal from kill or raise does not recur on return, as a fault does. */
        if (details->si_code <= 0) raise(signal);
        return;
    }
    is_forwarding = 1;
    if (next.sa_flags & SA_SIGINFO) next.sa_sigaction(signal, details, context);
    else next.sa_handler(signal);
    sigaction(signal, NULL, &current);
    if (current.sa_handler == next.sa_handler) { /* still installed, so it has handled the fault */
        is_forwarding = 0;
        sigaction(signal, &ours, NULL);
    }
}

static void on_fault(int signal, siginfo_t *details, void *context) {
    int saved = errno;
    if (details->si_code <= 0 || !handle_guard_fault((uintptr_t)details->si_addr, context))
        forward_crash(signal, details, context);
    errno = saved;
}

/* Install our handler, and remember any other that was installed without the libc hooks. */
static void install_handler(void) {
    struct sigaction displaced, ours = {.sa_sigaction = on_fault};
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(SIGSEGV, &ours, &displaced);
    if (!is_our_action(&displaced)) previous_action = displaced;
}

/* Called by libc_hooks.c */

/* Like sigaction for SIGSEGV, but gets and sets the handler that crashes are forwarded to. A
 * child of vfork shares these variables with its parent, so it gets the real sigaction. */
int sc_exchange_segv_action(const struct sigaction *new, struct sigaction *old) {
    if (is_forwarding || getpid() != process_id) return sigaction(SIGSEGV, new, old);
    install_handler();
    struct sigaction before = previous_action;
    if (new) previous_action = is_our_action(new) ? original_action : *new;
    if (old) *old = before;
    return 0;
}

static int forbids_access(const struct guard *guard, int is_write) {
    return is_write || guard->protection == PROT_NONE;
}

/* Open the guards that would make a system call fail. Returns 1 if there are any. */
int sc_open_for_call(const void *buffer, size_t size, int is_write) {
    if (!guard_count || !size || must_not_lock) return 0;
    uintptr_t start = (uintptr_t)buffer;
    int is_opened = 0;
    lock();
    struct guard *guard = first_guard_after(start);
    for (; starts_before(guard, start + size); guard++)
        if (forbids_access(guard, is_write)) is_opened |= set_protection(guard, OPEN);
    open_calls += is_opened, is_any_opened |= is_opened;
    unlock();
    return is_opened;
}

/* Record a fault for each guard that forbids the system call's access. */
void sc_record_call(const void *buffer, size_t size, int is_write) {
    if (exemptions || !size) return;
    uintptr_t start = (uintptr_t)buffer;
    int saved = errno;
    lock();
    struct guard *guard = first_guard_after(start);
    for (; starts_before(guard, start + size); guard++)
        if (forbids_access(guard, is_write) && !suspensions)
            record_fault(
                (struct fault){MAX(start, guard->start), .is_write = is_write, .is_call = 1});
    unlock();
    sc_schedule_callback();
    errno = saved;
}

/* Close the guards again. `opened` is the sum of the call's results from sc_open_for_call. */
void sc_close_after_call(int opened) {
    int saved = errno;
    lock();
    open_calls -= opened;
    restore_all();
    unlock();
    errno = saved;
}

/* Called by Python */

/* Called before a copy, to undo what the libc hooks could not intercept: hook newly loaded
 * libraries, replace any SIGSEGV handler of theirs, and unblock SIGSEGV in this thread. */
void sc_ensure_installed(void) {
    if (sc_hook_libraries()) install_handler();
    is_forwarding = 0; /* still set if the other handler left by longjmp */
    if (!has_unblocked) {
        sigset_t segv;
        sigemptyset(&segv);
        sigaddset(&segv, SIGSEGV);
        has_unblocked = !pthread_sigmask(SIG_UNBLOCK, &segv, NULL);
    }
}

/* The caller must have registered faulthandler to dump the current thread's stack to descriptor
 * 0 on `signal`. `add`, `call` and `release` are Py_AddPendingCall, PyObject_CallNoArgs and
 * Py_DecRef, and `function` is the Python callback. */
void sc_start(int signal, pthread_t main, void *add, void *call, void *release, void *function) {
    struct sigaction found, request = {.sa_handler = on_dump_request, .sa_flags = SA_RESTART};
    sigaction(signal, &request, &found);
    sigaction(SIGSEGV, NULL, &original_action);
    pthread_atfork(lock, unlock, after_fork);
    dump_stack = found.sa_handler, dump_signal = signal;
    process_id = getpid(), main_thread = main;
    add_pending_call = add, call_python = call, release_python = release, callback = function;
    sc_python_address = (uintptr_t)add;
    sc_clear_counts();
    sc_ensure_installed();
}

/* Give whole pages a protection, for counts.c. Returns 0 on failure, which leaves them open. */
int sc_protect(uintptr_t start, uintptr_t end, int protection) {
    lock();
    int succeeded = protect(start, end, protection);
    unlock();
    return succeeded;
}

/* Close the guards that faults have opened. */
void sc_close_opened(void) {
    lock();
    if (is_any_opened) restore_all();
    unlock();
}

/* A `change` of 1 keeps every guard open, until a matching call with -1. Any thread may call this,
 * without the GIL. Returns the number of guards. */
int sc_suspend(int change) {
    lock();
    suspensions += change;
    restore_all();
    unlock();
    return guard_count;
}

/* While a thread is exempt, as during a driver call, its faults open guards but are not
 * recorded. Exemptions nest. */
void sc_begin_exemption(void) { exemptions++; }
void sc_end_exemption(void) { if (!--exemptions && is_any_opened) sc_close_opened(); }

/* Copy out the recorded faults and their stacks, and clear them. Returns the number of faults. */
int sc_take_faults(struct fault *taken, char *taken_text) {
    lock();
    int count = fault_count;
    memcpy(taken, faults, count * sizeof *faults);
    memcpy(taken_text, stack_text, stack_text_size);
    fault_count = stack_text_size = 0;
    unlock();
    return count;
}

void sc_lift_all(void) {
    lock();
    lift_all();
    unlock();
}
