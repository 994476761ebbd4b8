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
#include <ucontext.h>
#include <unistd.h>

#define MAX_GUARDS 16384
#define MAX_FAULTS 64
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec"))) /* never allocated */

enum { OPEN = PROT_READ | PROT_WRITE };

struct guard { uintptr_t start, end; int protection, is_opened; };
struct fault { uint64_t address, is_write, thread, dump_start, dump_end; };

static struct guard guards[MAX_GUARDS];
static struct fault faults[MAX_FAULTS];
static int guard_count, opened_count;
static unsigned long generation; /* of the table of guards */
static atomic_flag busy = ATOMIC_FLAG_INIT;
int sc_fault_count;

static struct sigaction previous, oldest;
static int dump_signal, dump_file, is_scheduled;
static void (*dump_stack)(int);
static int (*add_pending_call)(int (*)(void *), void *);
static void *(*call_python)(void *);
static void (*release_python)(void *);
static void *callback;

PER_THREAD int excused, is_passing_on;
PER_THREAD unsigned long retried_at;

static void lock(void) { while (atomic_flag_test_and_set(&busy)) sched_yield(); }
static void unlock(void) { atomic_flag_clear(&busy); }

static int apply(uintptr_t start, uintptr_t end, int protection) {
    return mprotect((void *)start, end - start, protection);
}

/* The handler */

static int tell_python(void *unused) {
    is_scheduled = 0;
    void *result = call_python(callback);
    if (result) release_python(result);
    return result ? 0 : -1;
}

static void note(uintptr_t address, const struct guard *guard, const ucontext_t *context) {
    struct fault *fault = &faults[sc_fault_count];
    fault->address = address;
    fault->is_write = guard->protection == PROT_READ;
#ifdef __x86_64__
    fault->is_write |= context->uc_mcontext.gregs[REG_ERR] >> 1 & 1;
#endif
    fault->thread = (uintptr_t)pthread_self();
    fault->dump_start = lseek(dump_file, 0, SEEK_END);
    dump_stack(dump_signal);
    fault->dump_end = lseek(dump_file, 0, SEEK_END);
    sc_fault_count++;
    if (!is_scheduled) is_scheduled = !add_pending_call(tell_python, NULL);
}

/* Is the fault ours? A guard may have gone since, so after any change the access is tried again. */
static int absorb(uintptr_t address, const ucontext_t *context) {
    int is_ours = 0;
    lock();
    for (struct guard *guard = guards; guard < guards + guard_count; guard++) {
        if (guard->start <= address && address < guard->end && !guard->is_opened) {
            if (!excused && sc_fault_count < MAX_FAULTS) note(address, guard, context);
            is_ours = guard->is_opened = !apply(guard->start, guard->end, OPEN);
            opened_count += is_ours;
            generation += is_ours;
        }
    }
    if (!is_ours && retried_at != generation) is_ours = 1, retried_at = generation;
    unlock();
    return is_ours;
}

static void on_fault(int, siginfo_t *, void *);
static int is_ours(const struct sigaction *action) { return action->sa_sigaction == on_fault; }

/* A real crash goes to the handler that we displaced. If that one displaced us earlier, it will
 * hand the crash back, and then it goes to the handler from before us both. */
static void pass_on(int signal, siginfo_t *details, void *context) {
    struct sigaction ours, now, next = is_passing_on ? oldest : previous;
    sigaction(signal, &next, &ours);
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
    if (details->si_code != SEGV_ACCERR || !absorb((uintptr_t)details->si_addr, context))
        pass_on(signal, details, context);
    errno = saved;
}

/* For Python */

/* Get in front of any handler that has been installed since. */
void sc_step_in(void) {
    struct sigaction now, ours = {.sa_sigaction = on_fault};
    sigaction(SIGSEGV, NULL, &now);
    if (is_ours(&now)) return;
    previous = now;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(SIGSEGV, &ours, NULL);
}

void sc_step_aside(void) {
    struct sigaction now;
    sigaction(SIGSEGV, NULL, &now);
    if (is_ours(&now)) sigaction(SIGSEGV, &previous, NULL);
}

/* faulthandler has been told to dump the current thread's stack into `file` on `signal`. */
void sc_start(int signal, int file, void *add, void *call, void *release, void *function) {
    struct sigaction dumper;
    sigaction(signal, NULL, &dumper);
    dump_signal = signal, dump_file = file, dump_stack = dumper.sa_handler;
    add_pending_call = add, call_python = call, release_python = release, callback = function;
    sigaction(SIGSEGV, NULL, &dumper);
    if (!is_ours(&dumper)) oldest = dumper;
}

/* Cut the pages out of the table, which may split one guard in two. Were any of them guarded? */
static int cut(uintptr_t start, uintptr_t end) {
    int found = 0;
    for (int index = guard_count - 1; index >= 0; index--) {
        struct guard before = guards[index], after = guards[index];
        if (before.end <= start || end <= before.start) continue;
        found = 1;
        guards[index] = guards[--guard_count];
        before.end = start, after.start = end;
        if (before.start < before.end) guards[guard_count++] = before;
        if (after.start < after.end) guards[guard_count++] = after;
    }
    return found;
}

/* Give whole pages a protection. Returns 0 if that failed, and they are left open. */
int sc_protect(uintptr_t start, uintptr_t end, int protection) {
    int is_done = protection == OPEN;
    if (!is_done) sc_step_in();
    lock();
    if (guard_count >= MAX_GUARDS - 2) { /* no room to split one, so give those around it up */
        for (struct guard *guard = guards; guard < guards + guard_count; guard++) {
            if (guard->start < start && end < guard->end) start = guard->start, end = guard->end;
        }
    }
    int was_guarded = cut(start, end);
    if (!is_done && guard_count < MAX_GUARDS - 3 && !apply(start, end, protection)) {
        guards[guard_count++] = (struct guard){start, end, protection, 0};
        is_done = 1;
    } else if (was_guarded || !is_done) {
        apply(start, end, OPEN);
    }
    generation++;
    unlock();
    return is_done;
}

/* Close the guards that faults have opened. */
void sc_close(void) {
    lock();
    for (struct guard *guard = guards; opened_count && guard < guards + guard_count; guard++) {
        if (guard->is_opened) guard->is_opened = !!apply(guard->start, guard->end, guard->protection);
    }
    opened_count = 0;
    unlock();
}

/* While a thread is excused its faults are not noted, since it is the driver that makes them. */
void sc_excuse(void) { excused++; }
void sc_stop_excusing(void) { if (!--excused && opened_count) sc_close(); }

/* Hand over the faults, and as much of their stacks' text as fits. */
int sc_take(struct fault *taken, char *text, size_t room) {
    lock();
    int count = sc_fault_count;
    memcpy(taken, faults, count * sizeof *faults);
    sc_fault_count = 0;
    if (pread(dump_file, text, room, 0) < 0 || ftruncate(dump_file, 0)) text[0] = 0;
    unlock();
    return count;
}

/* Lift every guard. After a fork, the lock's holder may not have come along. */
void sc_lift_all(int has_forked) {
    if (!has_forked) lock();
    while (guard_count) guard_count--, apply(guards[guard_count].start, guards[guard_count].end, OPEN);
    if (has_forked) sc_fault_count = is_scheduled = 0;
    generation++;
    unlock();
}
