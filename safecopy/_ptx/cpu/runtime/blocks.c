/* Runs the blocks of a launch, for a limited time in each call, so that Python stays in control.
 *
 * A worker normally runs one block to its end and then starts the next. A block that keeps spinning
 * may be waiting for another block, so it is parked, as long as a GPU could hold both at once.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "worker.h"

typedef enum { FINISHED, OUT_OF_TIME, WAITING, HAS_SYSTEM_CALL, FAULTED } Outcome;

enum {
    SPINS_PER_TURN = 64,       /* for each warp, before its block is parked */
    SPINS_TO_WAIT = 1 << 15,   /* after so many, the kernel may be waiting for other work */
    THREADS_PER_MULTIPROCESSOR = 2048,
    BLOCKS_PER_MULTIPROCESSOR = 32,
    MAX_ALIGNMENT = 1024,
};

static u64 nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static Size coordinates(u64 linear, Size size) {
    return (Size){linear % size.x, linear / size.x % size.y, linear / size.x / size.y};
}

static u64 stop_at(Launch *launch) { return __atomic_load_n(&launch->stop_at, __ATOMIC_RELAXED); }

/* Later blocks are abandoned and earlier ones go on, so that the fault in the earliest block is
 * found however many workers there are. */
static void stop_from(Launch *launch, u64 index) {
    for (u64 old = stop_at(launch); index < old;)
        if (__atomic_compare_exchange_n(&launch->stop_at, &old, index, 0, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            break;
}

void fault(Thread *t, Block *block, Fault fault, u64 address, u32 point) {
    Worker *worker = block->worker;
    worker->report = (Report){block->linear_index, address, t - block->threads, point, fault};
    longjmp(worker->on_fault, 1);
}

/* Advances a cursor by an array, and returns where the array starts. */
static void *carve(char **cursor, u64 size, u64 alignment) {
    char *start = (char *)roundup((u64)*cursor, alignment);
    *cursor = start + size;
    return start;
}

/* Allocates a block together with its warps, its threads, their stacks and its shared memory. */
static Block *new_block(Worker *worker) {
    const Launch *launch = worker->launch;
    u64 threads = volume(launch->block), warps = howmany(threads, WARP_SIZE);
    u64 head = sizeof(Block) + launch->cache_count * sizeof(AddressCache);
    u64 registers_size = launch->register_count * sizeof(u64);
    Block *block = calloc(1, head + warps * sizeof(Warp) + launch->shared_size + 4 * MAX_ALIGNMENT +
                                 threads * (sizeof(Thread) + registers_size + launch->local_size));
    if (!block) return 0;
    *block = (Block){*launch, .check_access = check_access, .fault = fault,
                     .nanoseconds = nanoseconds, .worker = worker, .thread_count = threads,
                     .warp_count = warps, .apply_log = apply_log};
    char *cursor = (char *)block + head;
    block->warps = carve(&cursor, warps * sizeof(Warp), 64);
    block->threads = carve(&cursor, threads * sizeof(Thread), 64);
    char *registers = carve(&cursor, threads * registers_size, 64);
    char *local = carve(&cursor, threads * launch->local_size, 64);
    block->shared = carve(&cursor, launch->shared_size, MAX_ALIGNMENT);
    for (u64 index = 0; index < threads; index++) {
        Thread *t = &block->threads[index];
        t->index = coordinates(index, launch->block);
        t->lane = index % WARP_SIZE;
        t->warp = &block->warps[index / WARP_SIZE];
        t->warp->threads = t - t->lane;
        t->registers = (u64 *)(registers + index * registers_size);
        t->local = local + index * launch->local_size;
    }
    worker->block_count++;
    return block;
}

/* Returns a block that is ready to run, or null if none is left or there is no room for another. */
static Block *start_block(Worker *worker) {
    Launch *launch = worker->launch;
    if (worker->next_block == worker->end_block) {
        u64 count = MAX(1, MIN(64, volume(launch->grid) / 256));
        worker->next_block = __atomic_fetch_add(&launch->next_block, count, __ATOMIC_RELAXED);
        worker->end_block = worker->next_block + count;
    }
    if (worker->next_block >= stop_at(launch)) return 0;
    Block *block = worker->spare;
    if (block) worker->spare = block->next;
    else {
        u64 fit = MIN(THREADS_PER_MULTIPROCESSOR / volume(launch->block), BLOCKS_PER_MULTIPROCESSOR);
        if (worker->block_count == fit * MULTIPROCESSORS) return 0;
        if (!(block = new_block(worker))) {
            worker->report = (Report){worker->next_block, .fault = NO_MEMORY};
            longjmp(worker->on_fault, 1);
        }
    }
    block->linear_index = worker->next_block++;
    block->index = coordinates(block->linear_index, launch->grid);
    /* Cleared, so that even a kernel that reads it too early gives the same result every time. */
    memset(block->shared, 0, launch->shared_size);
    memset(block->barriers, 0, sizeof block->barriers);
    block->live_warps = block->warp_count;
    for (u32 index = 0; index < block->warp_count; index++) {
        u32 count = MIN(WARP_SIZE, block->thread_count - index * WARP_SIZE);
        block->warps[index].live = block->warps[index].lanes[READY] = (1ull << count) - 1;
    }
    return block;
}

static void park(Worker *worker, Block *block) {
    worker->spins += block->spins;
    block->spins = 0;
    block->next = 0;
    *(worker->parked ? &worker->last_parked->next : &worker->parked) = block;
    worker->last_parked = block;
}

/* Reports the first thread of the running block that has asked for a system call, if one has. */
static int next_system_call(Worker *worker) {
    Block *block = worker->running;
    for (Warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        u32 lanes = warp->lanes[SYSTEM_CALL];
        if (!lanes) continue;
        warp->lanes[SYSTEM_CALL] &= lanes - 1;
        warp->lanes[READY] |= lanes & -lanes;
        Thread *t = worker->caller = &warp->threads[__builtin_ctz(lanes)];
        worker->report = (Report){block->linear_index, t->value, t - block->threads, t->point};
        return 1;
    }
    worker->caller = 0;
    return 0;
}

static __attribute__((noinline)) Outcome run(Worker *worker, u64 deadline) {
    if (worker->caller && next_system_call(worker)) return HAS_SYSTEM_CALL;
    for (u32 turns = 1; turns % 16 || nanoseconds() < deadline; turns++) {
        Block *block = worker->running;
        if (!block && !(block = worker->running = start_block(worker))) {
            if (!worker->parked) return FINISHED;
            if (worker->spins >= SPINS_TO_WAIT) return worker->spins = 0, WAITING;
            block = worker->running = worker->parked;
            worker->parked = block->next;
        }
        if (block->linear_index >= stop_at(worker->launch)) return FINISHED;
        if (run_warps(block) && next_system_call(worker)) return HAS_SYSTEM_CALL;
        if (!block->live_warps) {
            block->next = worker->spare;
            worker->spare = block;
            worker->running = 0;
            worker->spins = block->spins = 0;
        } else if (block->spins >= SPINS_PER_TURN * block->warp_count) {
            park(worker, block);
            worker->running = 0;
        }
    }
    return OUT_OF_TIME;
}

/* Runs blocks for about this many nanoseconds. Call it again until it has finished or faulted. */
Outcome sc_run(Worker *worker, u64 duration) {
    if (setjmp(worker->on_fault)) {
        stop_from(worker->launch, worker->report.block);
        return FAULTED;
    }
    return run(worker, nanoseconds() + duration);
}

#ifdef __x86_64__
int sc_has_fma_and_bmi(void) {
    return __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
}
#endif

void sc_cancel(Launch *launch) { stop_from(launch, 0); }

Worker *sc_new_worker(Launch *launch) {
    u64 slots = launch->bitmaps ? launch->allocation_count * MODES : 0;
    Worker *worker = calloc(1, sizeof(Worker) + slots * sizeof(u8 *));
    if (worker) *worker = (Worker){.launch = launch, .bitmaps = slots ? (u8 **)(worker + 1) : 0};
    return worker;
}

static void free_blocks(Block *list) {
    for (Block *next; list; list = next) {
        next = list->next;
        free(list);
    }
}

void sc_free_worker(Worker *worker) {
    free(worker->running);
    free_blocks(worker->parked);
    free_blocks(worker->spare);
    free(worker);
}
