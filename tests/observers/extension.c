/* Imitates what third-party C libraries do to memory and to signal handlers. */
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

int peek(volatile char *byte) { return *byte; }
void poke(volatile char *byte) { *byte = 1; }

static void *poke_in_a_thread(void *byte) { return poke(byte), NULL; }

/* Like OpenMP: start threads that Python does not know of, and wait for them. */
void poke_in_parallel(char *bytes) {
    pthread_t threads[4];
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], NULL, poke_in_a_thread, bytes + n);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
}

static struct sigaction displaced;
static char *own_page;

static void print_message(void) { (void)!write(2, "the library's handler\n", 22); }
static void print_once(int number) { print_message(); }
static void print_and_raise(int number) { print_message(), signal(number, SIG_DFL), raise(number); }
static void restore_displaced(int number) { print_message(), sigaction(number, &displaced, NULL); }
static void repair(int number) { mprotect(own_page, 1, PROT_READ | PROT_WRITE); }

/* Like MPI: install a SIGSEGV handler. `way` selects one of the usual styles of handler. */
void install_handler(int way) {
    void (*handlers[])(int) = {print_once, print_and_raise, restore_displaced, repair};
    struct sigaction action = {.sa_handler = handlers[way], .sa_flags = way ? 0 : SA_RESETHAND};
    sigaction(SIGSEGV, &action, &displaced);
}

/* Like a virtual machine: cause a fault that the library's own handler repairs. */
void fault_on_purpose(void) {
    own_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    poke(own_page);
}
