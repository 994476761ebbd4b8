/* Hooks the libc functions that would otherwise turn a page guard into a failure or a crash.
 *
 * - A system call does not fault on a guarded page: it fails with EFAULT, or transfers fewer bytes.
 *   So the hook on an I/O function opens the guards on the buffer, and records the access.
 * - A fault ends the process if the thread has blocked SIGSEGV. So the hooks never block it.
 * - Another SIGSEGV handler would mistake a guard's fault for a crash. So the hooks keep safecopy's
 *   handler installed, and it forwards real crashes to the other one.
 * - ctypes finds a function with dlsym, and so does Python for a module that it has just loaded. So
 *   the hook on dlsym gives ctypes the other hooks, and installs them in the new module.
 *
 * The hooks replace the imports of every loaded library. This library's own are left alone, so its
 * calls reach the real functions.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "handler.h"
#include "imports.h"

/* I/O */

enum { READS_BUFFER, WRITES_BUFFER };

/* Open the guards on the call's buffers, and record the reads. Returns the number of buffers
 * that had a guard to open. */
static int before_io(const struct iovec *parts, long count, int is_write) {
    int opened = 0;
    for (long n = 0; parts && n < count; n++) {
        if (!sc_open_for_call(parts[n].iov_base, parts[n].iov_len, is_write)) continue;
        if (!is_write) sc_record_call(parts[n].iov_base, parts[n].iov_len, is_write);
        opened++;
    }
    return opened;
}

/* Record the writes, and close the guards. A call may fill only part of its buffers, so the
 * bytes that it wrote are known only afterwards. */
static void after_io(const struct iovec *parts, long count, int is_write, long transferred,
                     int opened) {
    for (long n = 0; is_write && n < count && transferred > 0; transferred -= parts[n++].iov_len)
        sc_record_call(parts[n].iov_base, MIN((size_t)transferred, parts[n].iov_len), is_write);
    sc_close_after_call(opened);
}

/* Define hook_NAME, whose parameters are the macro's variable arguments. It calls `name` with
 * `arguments`. `parts` and `count` give the buffers, and the result counts items of `unit`
 * bytes. */
#define IO_HOOK(name, is_write, parts, count, unit, arguments, ...) \
    static ssize_t hook_##name(__VA_ARGS__) { \
        int opened = before_io(parts, count, is_write); \
        ssize_t result = name arguments; \
        if (opened) after_io(parts, count, is_write, result * unit, opened); \
        return result; \
    }
#define ONE_PART(size) (&(struct iovec){buffer, size})
#define BUFFER_HOOK(name, is_write, arguments, ...) \
    IO_HOOK(name, is_write, ONE_PART(size), 1, 1, arguments, \
            int file, void *buffer, size_t size, ##__VA_ARGS__)
#define VECTOR_HOOK(name, is_write, arguments, ...) \
    IO_HOOK(name, is_write, parts, count, 1, arguments, \
            int file, const struct iovec *parts, int count, ##__VA_ARGS__)
#define MESSAGE_HOOK(name, is_write) \
    IO_HOOK(name, is_write, message->msg_iov, message->msg_iovlen, 1, (file, message, flags), \
            int file, struct msghdr *message, int flags)
#define STDIO_HOOK(name, is_write) \
    IO_HOOK(name, is_write, ONE_PART(size * count), 1, size, (buffer, size, count, file), \
            void *buffer, size_t size, size_t count, FILE *file)

BUFFER_HOOK(read, WRITES_BUFFER, (file, buffer, size))
BUFFER_HOOK(write, READS_BUFFER, (file, buffer, size))
BUFFER_HOOK(pread, WRITES_BUFFER, (file, buffer, size, offset), off_t offset)
BUFFER_HOOK(pwrite, READS_BUFFER, (file, buffer, size, offset), off_t offset)
BUFFER_HOOK(recv, WRITES_BUFFER, (file, buffer, size, flags), int flags)
BUFFER_HOOK(send, READS_BUFFER, (file, buffer, size, flags), int flags)
BUFFER_HOOK(recvfrom, WRITES_BUFFER, (file, buffer, size, flags, peer, length),
            int flags, struct sockaddr *peer, socklen_t *length)
BUFFER_HOOK(sendto, READS_BUFFER, (file, buffer, size, flags, peer, length),
            int flags, const struct sockaddr *peer, socklen_t length)
VECTOR_HOOK(readv, WRITES_BUFFER, (file, parts, count))
VECTOR_HOOK(writev, READS_BUFFER, (file, parts, count))
VECTOR_HOOK(preadv, WRITES_BUFFER, (file, parts, count, offset), off_t offset)
VECTOR_HOOK(pwritev, READS_BUFFER, (file, parts, count, offset), off_t offset)
#ifdef RWF_NOWAIT /* added in glibc 2.26, together with these two functions */
VECTOR_HOOK(preadv2, WRITES_BUFFER, (file, parts, count, offset, flags), off_t offset, int flags)
VECTOR_HOOK(pwritev2, READS_BUFFER, (file, parts, count, offset, flags), off_t offset, int flags)
#endif
MESSAGE_HOOK(recvmsg, WRITES_BUFFER)
MESSAGE_HOOK(sendmsg, READS_BUFFER)
STDIO_HOOK(fread, WRITES_BUFFER)
STDIO_HOOK(fwrite, READS_BUFFER)

/* Signals */

static const sigset_t *without_segv(int how, const sigset_t *set, sigset_t *copy) {
    if (!set || how == SIG_UNBLOCK) return set;
    *copy = *set;
    sigdelset(copy, SIGSEGV);
    return copy;
}

static int hook_pthread_sigmask(int how, const sigset_t *set, sigset_t *old) {
    sigset_t copy;
    return pthread_sigmask(how, without_segv(how, set, &copy), old);
}

static int hook_sigprocmask(int how, const sigset_t *set, sigset_t *old) {
    sigset_t copy;
    return sigprocmask(how, without_segv(how, set, &copy), old);
}

static int hook_sigaction(int number, const struct sigaction *new, struct sigaction *old) {
    return number == SIGSEGV ? sc_exchange_segv_action(new, old) : sigaction(number, new, old);
}

static sighandler_t hook_signal(int number, sighandler_t handler) {
    struct sigaction old, new = {.sa_handler = handler, .sa_flags = SA_RESTART};
    if (number != SIGSEGV) return signal(number, handler);
    return sc_exchange_segv_action(&new, &old) ? SIG_ERR : old.sa_handler;
}

/* Installing the hooks */

#define HOOK(name) {#name, hook_##name}

/* On a 64-bit system, a name with "64" in it is another name for the same function. */
static const struct { const char *name; void *function; } hooks[] = {
    HOOK(read), HOOK(pread), HOOK(readv), HOOK(preadv), HOOK(fread),
    HOOK(write), HOOK(pwrite), HOOK(writev), HOOK(pwritev), HOOK(fwrite),
    HOOK(recv), HOOK(recvfrom), HOOK(recvmsg), HOOK(send), HOOK(sendto), HOOK(sendmsg),
    {"pread64", hook_pread}, {"preadv64", hook_preadv},
    {"pwrite64", hook_pwrite}, {"pwritev64", hook_pwritev},
#ifdef RWF_NOWAIT
    HOOK(preadv2), {"preadv64v2", hook_preadv2}, HOOK(pwritev2), {"pwritev64v2", hook_pwritev2},
#endif
    HOOK(pthread_sigmask), HOOK(sigprocmask), HOOK(sigaction), HOOK(signal),
};

static void *hook_named(const char *name) {
    for (size_t n = 0; n < sizeof hooks / sizeof *hooks; n++)
        if (*name == *hooks[n].name && !strcmp(name, hooks[n].name)) return hooks[n].function;
    return NULL;
}

static void *hook_dlsym(void *library, const char *name) {
    sc_ensure_installed();
    void *hook = hook_named(name), *in_libc = hook ? dlsym(RTLD_DEFAULT, name) : NULL;
    void *found = dlsym(library, name); /* last, so that dlerror describes this call */
    return found && found == in_libc ? hook : found;
}

/* Only Python and ctypes get hook_dlsym. Others may rely on the caller, as RTLD_NEXT does. */
static void *hook_for_python(const char *name) {
    return strcmp(name, "dlsym") ? hook_named(name) : hook_dlsym;
}

/* A callback for dl_iterate_phdr. Returns 1, which ends the iteration, if another library has
 * been loaded since `loads` was counted. */
static int hook_library(struct dl_phdr_info *info, size_t size, void *loads) {
    if (info->dlpi_adds != *(unsigned long long *)loads) return 1;
    int is_python = strstr(info->dlpi_name, "/_ctypes.") || sc_contains(info, sc_python_address);
    if (!sc_contains(info, (uintptr_t)hooks))
        sc_replace_imports(info, is_python ? hook_for_python : hook_named);
    return 0;
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads) {
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

/* Hook every loaded library. Returns 0, quickly, if none has been loaded since the last call. */
int sc_hook_libraries(void) {
    static _Atomic unsigned long long loads_hooked;
    unsigned long long loads, before = loads_hooked;
    while (dl_iterate_phdr(count_loads, &loads), loads != loads_hooked) {
        /* A library is listed before its table is filled in. dlopen waits for any load in
         * progress to finish. */
        dlclose(dlopen(NULL, RTLD_LAZY));
        if (!dl_iterate_phdr(hook_library, &loads)) loads_hooked = loads;
    }
    return loads != before;
}
