/* Page guards. A fault on a guarded page is noted, the guard is opened, and the access goes on.
 *
 * It needs no Python headers: the few functions of Python's that it calls are handed to it.
 * None of them runs in the handler but Py_AddPendingCall and faulthandler's own stack dump, which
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
#define PATIENCE 1000 /* naps of 0.1 ms, for the main thread's stack */
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec"))) /* never allocated */

/* Not every system says whether a fault was a write: ARM and some sandboxes do not. */
#if defined(__x86_64__)
#define INSTRUCTION(context) (context)->uc_mcontext.gregs[REG_RIP]
#elif defined(__aarch64__)
#define INSTRUCTION(context) (context)->uc_mcontext.pc
#else
#define INSTRUCTION(context) 0
#endif
#if defined(__x86_64__) && !defined(NO_ERROR_CODE)
#define SAYS_WRITE(context) ((context)->uc_mcontext.gregs[REG_ERR] & 2)
#else
#define SAYS_WRITE(context) 0
#endif

enum { OPEN = PROT_READ | PROT_WRITE };

struct guard { uintptr_t start, end; int protection, now; };
struct fault {
    uint64_t address, instruction, is_write, is_call, thread, is_native, dump_start, dump_end;
};

static struct guard guards[MAX_GUARDS]; /* in order of address */
static struct fault faults[MAX_FAULTS];
static char text[MAX_TEXT]; /* the faults' Python stacks */
static size_t text_size;
static atomic_int guard_count;
static int fault_count, is_any_opened, suspensions;
static int open_calls; /* system calls under way that need the opened guards to stay open */
unsigned long sc_generation; /* counts the changes of protection */
static atomic_flag busy = ATOMIC_FLAG_INIT;
int sc_alarm; /* there are faults to take, or guards to close */

static struct sigaction previous, oldest;
static int dump_signal;
static pid_t process;
static atomic_int is_wanted, is_scheduled, is_dump_wanted, is_dump_done;
static pthread_t main_thread;
static void (*dump_stack)(int);
static int (*add_pending_call)(int (*)(void *), void *);
static void *(*call_python)(void *);
static void (*release_python)(void *);
static void *callback;

PER_THREAD int excused, is_passing_on, has_unblocked;
PER_THREAD volatile int is_inside; /* so a hook that runs meanwhile must not take the lock */
PER_THREAD unsigned long retried_at;

static void lock(void) {
    is_inside++;
    while (atomic_flag_test_and_set(&busy)) sched_yield();
}

static void unlock(void) {
    sc_alarm = fault_count || is_any_opened;
    atomic_flag_clear(&busy);
    is_inside--;
}

/* The table of guards */

static void install_handler(void);

static int apply(uintptr_t start, uintptr_t end, int protection) {
    sc_generation++;
    return !mprotect((void *)start, end - start, protection);
}

static int set(struct guard *guard, int now) {
    if (guard->now != now && apply(guard->start, guard->end, now)) guard->now = now;
    return guard->now == now;
}

/* The first guard that ends after an address. */
static struct guard *from(uintptr_t address) {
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

/* Returns 0 if some pages are left with less protection than they should have. */
static int protect(uintptr_t start, uintptr_t end, int protection) {
    struct guard *first = from(start), *beyond = first, pieces[3];
    int count = 0, now = suspensions ? OPEN : protection, is_right = 1, is_done = 1;
    uintptr_t guarded = 0;
    for (; starts_before(beyond, end); beyond++) {
        guarded += (beyond->end < end ? beyond->end : end)
            - (beyond->start > start ? beyond->start : start);
        is_right &= beyond->now == now;
    }
    is_right &= now == OPEN || guarded == end - start;
    if (guard_count - (beyond - first) > MAX_GUARDS - 3) { /* no room to add one, or to split one */
        if (first < beyond && first->start < start) start = first->start, is_done = 0;
        if (first < beyond && beyond[-1].end > end) end = beyond[-1].end, is_done = 0;
        if (protection != OPEN) is_done = 0;
    }
    if (!is_right && now != OPEN) install_handler();
    if (is_done && !is_right) is_done = apply(start, end, now);
    if (!is_done) apply(start, end, protection = OPEN);

    if (first < beyond && first->start < start) pieces[count] = *first, pieces[count++].end = start;
    if (protection != OPEN) pieces[count++] = (struct guard){start, end, protection, now};
    if (first < beyond && beyond[-1].end > end)
        pieces[count] = beyond[-1], pieces[count++].start = end;
    memmove(first + count, beyond, (guards + guard_count - beyond) * sizeof *guards);
    memcpy(first, pieces, count * sizeof *guards);
    guard_count += count - (beyond - first);
    return is_done;
}

static void set_all(void) {
    is_any_opened = open_calls && !suspensions;
    for (struct guard *guard = guards; !is_any_opened && guard < guards + guard_count; guard++)
        set(guard, suspensions ? OPEN : guard->protection);
}

static void lift_all(void) {
    sc_clear_counts();
    for (; guard_count; guard_count--)
        apply(guards[guard_count - 1].start, guards[guard_count - 1].end, OPEN);
}

/* The forking thread has the lock, and is the child's main thread. */
static void after_fork(void) {
    lift_all();
    fault_count = text_size = open_calls = is_scheduled = 0;
    process = getpid(), main_thread = pthread_self();
    unlock();
}

/* Python stacks
 *
 * faulthandler can only write a stack to a descriptor, and the program is free to close or reuse
 * any descriptor. So the stack is written by a short-lived child, which shares our memory and the
 * calling thread's state, but has its own table of descriptors. It sends no SIGCHLD, and the
 * program's `wait` does not see it. */

static int dump_in_child(void *unused) {
    close(0); /* which makes 0, where faulthandler writes, the next descriptor */
    if (syscall(SYS_memfd_create, "safecopy-stack", 0) != 0) return 1;
    dump_stack(dump_signal);
    ssize_t size = pread(0, text + text_size, MAX_TEXT - text_size, 0);
    if (size > 0) text_size += size;
    return size < 0;
}

/* Add this thread's stack to the text. Returns 0 if the system did not allow that. */
static int dump_own_stack(void) {
    static _Alignas(16) char stack[1 << 17];
    sigset_t all, before;
    int status = 1;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    is_inside++;
    pid_t child = clone(dump_in_child, stack + sizeof stack, CLONE_VM | CLONE_VFORK, NULL);
    if (child > 0) waitpid(child, &status, __WCLONE);
    is_inside--;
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

/* A thread with no Python stack, such as OpenMP's, is taken to work for the main thread's line.
 * Only the main thread itself can read its stack safely. */
static void dump_main_stack(void) {
    struct sigaction now;
    sigaction(dump_signal, NULL, &now);
    if (now.sa_handler != on_dump_request) return; /* the program has taken the signal over */
    is_dump_done = 0;
    is_dump_wanted = 1;
    pthread_kill(main_thread, dump_signal);
    for (int naps = 0; !is_dump_done; naps++) {
        if (naps >= PATIENCE && atomic_exchange(&is_dump_wanted, 0)) return;
        nanosleep(&(struct timespec){0, 100000}, NULL);
    }
}

/* The handler */

static int tell_python(void *);

void sc_schedule(void) {
    is_wanted = 1;
    if (!atomic_exchange(&is_scheduled, 1) && add_pending_call(tell_python, NULL)) is_scheduled = 0;
}

/* Python 3.13 can lose sight of a call that is added while one runs, so that waits until after. */
static int tell_python(void *unused) {
    is_wanted = 0;
    void *result = call_python(callback);
    if (result) release_python(result);
    is_scheduled = 0;
    if (is_wanted) sc_schedule();
    return result ? 0 : -1;
}

static void note(struct fault new) {
    if (fault_count == MAX_FAULTS) return;
    new.thread = pthread_self(), new.dump_start = text_size;
    new.is_native = dump_own_stack() && text_size == new.dump_start;
    if (new.is_native && !pthread_equal(main_thread, pthread_self())) dump_main_stack();
    new.dump_end = text_size;
    faults[fault_count++] = new;
}

/* A write that was taken for a read is let read, and so faults once more. Is this that fault? */
static int turn_into_write(uintptr_t address, uintptr_t instruction) {
    for (struct fault *old = faults; old < faults + fault_count; old++)
        if (old->thread == pthread_self() && old->instruction == instruction
            && old->address == address)
            return old->is_write = 1;
    return 0;
}

/* Is the fault ours? A guard may have gone since, so after any change the access is tried again. */
static int absorb(uintptr_t address, const ucontext_t *context) {
    int is_ours = 0, is_noted = 0;
    lock();
    struct guard *guard = from(address);
    if (starts_before(guard, address + 1) && guard->now != OPEN) {
        /* Another thread may have let reads through since, if it is not a source's guard. */
        int is_write = SAYS_WRITE(context) || guard->protection == PROT_READ;
        if (!is_write && guard->now == PROT_READ && retried_at != sc_generation) {
            is_ours = 1, retried_at = sc_generation;
        } else {
            is_write |= guard->now == PROT_READ;
            is_noted = !excused;
            if (is_noted && !(is_write && turn_into_write(address, INSTRUCTION(context))))
                note((struct fault){address, INSTRUCTION(context), is_write});
            is_ours = set(guard, is_write || excused ? OPEN : PROT_READ);
            is_any_opened = 1;
        }
    } else if (retried_at != sc_generation) {
        is_ours = 1, retried_at = sc_generation;
    }
    unlock();
    if (is_noted) sc_schedule();
    return is_ours;
}

static void on_fault(int, siginfo_t *, void *);
static int is_ours(const struct sigaction *action) { return action->sa_sigaction == on_fault; }

/* A real crash goes to the handler that we displaced. If that one displaced us earlier, it may
 * hand the crash back, and then it goes to the handler from before us both. */
static void pass_on(int signal, siginfo_t *details, void *context) {
    struct sigaction ours, now, next = is_passing_on ? oldest : previous;
    struct sigaction standard = {.sa_handler = SIG_DFL};
    sigaction(signal, next.sa_flags & SA_RESETHAND ? &standard : &next, &ours);
    if (next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN) {
        if (details->si_code <= 0) raise(signal); /* it was sent, and so will not come again */
        return;
    }
    is_passing_on = 1;
    if (next.sa_flags & SA_SIGINFO) next.sa_sigaction(signal, details, context);
    else next.sa_handler(signal);
    sigaction(signal, NULL, &now);
    if (now.sa_handler == next.sa_handler) { /* it has dealt with the fault */
        is_passing_on = 0;
        sigaction(signal, &ours, NULL);
    }
}

static void on_fault(int signal, siginfo_t *details, void *context) {
    int saved = errno;
    if (details->si_code <= 0 || !absorb((uintptr_t)details->si_addr, context))
        pass_on(signal, details, context);
    errno = saved;
}

/* Get in front of any handler that has been installed since, past the hooks. */
static void install_handler(void) {
    struct sigaction displaced, ours = {.sa_sigaction = on_fault};
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(SIGSEGV, &ours, &displaced);
    if (!is_ours(&displaced)) previous = displaced;
}

/* For libc_hooks.c */

/* As `sigaction`, but for the handler behind ours. A child of `vfork` shares these variables. */
int sc_exchange_segv_action(const struct sigaction *new, struct sigaction *old) {
    if (is_passing_on || getpid() != process) return sigaction(SIGSEGV, new, old);
    install_handler();
    struct sigaction before = previous;
    if (new) previous = is_ours(new) ? oldest : *new;
    if (old) *old = before;
    return 0;
}

static int forbids(const struct guard *guard, int is_write) {
    return is_write || guard->protection == PROT_NONE;
}

/* Open the guards that would fail a system call. Returns 1 if there are any. */
int sc_open_for_call(const void *buffer, size_t size, int is_write) {
    if (!guard_count || !size || is_inside) return 0;
    uintptr_t start = (uintptr_t)buffer;
    int is_opened = 0;
    lock();
    for (struct guard *guard = from(start); starts_before(guard, start + size); guard++)
        if (forbids(guard, is_write)) is_opened |= set(guard, OPEN);
    open_calls += is_opened, is_any_opened |= is_opened;
    unlock();
    return is_opened;
}

/* Note the faults that the call's access would have made. */
void sc_note_call(const void *buffer, size_t size, int is_write) {
    if (excused || !size) return;
    uintptr_t start = (uintptr_t)buffer;
    int saved = errno;
    lock();
    for (struct guard *guard = from(start); starts_before(guard, start + size); guard++)
        if (forbids(guard, is_write) && !suspensions)
            note((struct fault){MAX(start, guard->start), .is_write = is_write, .is_call = 1});
    unlock();
    sc_schedule();
    errno = saved;
}

/* `opened` is the sum of what `sc_open_for_call` returned for the call. */
void sc_close_after_call(int opened) {
    int saved = errno;
    lock();
    open_calls -= opened;
    set_all();
    unlock();
    errno = saved;
}

/* For Python */

/* Before a copy: undo what other code has done where the hooks could not see it. */
void sc_step_in(void) {
    if (sc_hook_libraries()) install_handler();
    is_passing_on = 0; /* a handler that leaves by longjmp never comes back to say so */
    if (!has_unblocked) {
        sigset_t segv;
        sigemptyset(&segv);
        sigaddset(&segv, SIGSEGV);
        has_unblocked = !pthread_sigmask(SIG_UNBLOCK, &segv, NULL);
    }
}

/* faulthandler has been told to dump the current thread's stack into descriptor 0 on `signal`. */
void sc_start(int signal, pthread_t main, void *add, void *call, void *release, void *function) {
    struct sigaction found, request = {.sa_handler = on_dump_request, .sa_flags = SA_RESTART};
    sigaction(signal, &request, &found);
    sigaction(SIGSEGV, NULL, &oldest);
    pthread_atfork(lock, unlock, after_fork);
    dump_stack = found.sa_handler, dump_signal = signal;
    process = getpid(), main_thread = main;
    add_pending_call = add, call_python = call, release_python = release, callback = function;
    sc_clear_counts();
    sc_step_in();
}

/* Give whole pages a protection. Returns 0 if that failed, and they are left open. */
int sc_protect(uintptr_t start, uintptr_t end, int protection) {
    lock();
    int is_done = protect(start, end, protection);
    unlock();
    return is_done;
}

/* Close the guards that faults have opened. */
void sc_close(void) {
    lock();
    if (is_any_opened) set_all();
    unlock();
}

/* With 1, keep every guard open; and with -1, undo that. */
void sc_suspend(int change) {
    lock();
    suspensions += change;
    set_all();
    unlock();
}

/* While a thread is excused its faults are not noted, since it is the driver that makes them. */
void sc_excuse(void) { excused++; }
void sc_stop_excusing(void) { if (!--excused && is_any_opened) sc_close(); }

/* Hand over the faults, and the text of their stacks. */
int sc_take(struct fault *taken, char *taken_text) {
    lock();
    int count = fault_count;
    memcpy(taken, faults, count * sizeof *faults);
    memcpy(taken_text, text, text_size);
    fault_count = text_size = 0;
    unlock();
    return count;
}

void sc_lift_all(void) {
    lock();
    lift_all();
    unlock();
}
