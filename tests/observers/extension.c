/* Stands for other people's libraries. */
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

int peek(volatile char *byte) { return *byte; }
void poke(volatile char *byte) { *byte = 1; }

static void *poke_in_a_thread(void *byte) { return poke(byte), NULL; }

/* As OpenMP does: threads that Python knows nothing of, which the caller waits for. */
void poke_in_parallel(char *bytes) {
    pthread_t threads[4];
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], NULL, poke_in_a_thread, bytes + n);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
}

static struct sigaction displaced;
static char *own_page;

static void say(void) { (void)!write(2, "the library's handler\n", 22); }
static void say_once(int number) { say(); }
static void say_and_raise(int number) { say(), signal(number, SIG_DFL), raise(number); }
static void hand_back(int number) { say(), sigaction(number, &displaced, NULL); }
static void repair(int number) { mprotect(own_page, 1, PROT_READ | PROT_WRITE); }

/* As MPI does, in each of the ways that such handlers are written. */
void install_handler(int way) {
    void (*handlers[])(int) = {say_once, say_and_raise, hand_back, repair};
    struct sigaction action = {.sa_handler = handlers[way], .sa_flags = way ? 0 : SA_RESETHAND};
    sigaction(SIGSEGV, &action, &displaced);
}

/* As a virtual machine does, whose handler expects the fault. */
void fault_on_purpose(void) {
    own_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    poke(own_page);
}
