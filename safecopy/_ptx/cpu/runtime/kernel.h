/* What a translated kernel includes: checked access to memory, and the loop over a warp's lanes.
 *
 * The kernel defines COPIED_PARAMETER_WORDS before it includes this file.
 */
#pragma once

#include "floats.h"
#include "integers.h"
#include "launch.h"
#include "warps.h"

/* A thread's turn in a loop lasts for about 12 accesses to global memory. Neighbouring threads
 * usually access neighbouring addresses, and the CPU's cache keeps that many lines whatever the
 * stride between them. */
enum { FUEL = 1024, FUEL_FOR_AN_ACCESS = 86 };

/* What a running thread only reads. It is a local variable of `run_each_lane`, so the compiler can
 * tell that no store by the kernel changes it, and keeps it in the CPU's registers. */
typedef struct {
    Size tid, ntid, ctaid, nctaid;
    u32 shared_size;
    char *shared;
    Warp *warp;
    u64 parameters[COPIED_PARAMETER_WORDS + 1]; /* the first of the kernel's parameters */
} Constants;

INLINE u64 load(const char *address, int size) {
    u64 value = 0;
    __builtin_memcpy(&value, address, size);
    return value;
}

INLINE void store(char *address, u64 value, int size) { __builtin_memcpy(address, &value, size); }

/* Logs a cache's run, and starts a new one. Inlining this halves the time of a recorded scatter, but
 * would make a kernel with many accesses slow to compile. */
#if HAS_FEW_ACCESSES
INLINE
#else
static __attribute__((noinline, unused))
#endif
void start_run(Block *block, AddressCache *cache, u64 offset) {
    block->log[block->logged++] = (Run){cache, cache->run_start, cache->run_end};
    cache->run_start = offset;
    if (block->logged == LOG_LENGTH) block->apply_log(block);
}

/* Checks an access outside shared memory, and records it. `used_bytes` has a bit for each byte of
 * the access that counts, since the compiler may load more than the source reads. */
INLINE char *checked(Thread *t, Block *block, u32 cache_index, u64 address, u32 size,
                     u32 used_bytes, Space space, Mode mode, u32 point) {
    AddressCache *cache = &block->caches[cache_index];
    /* The rotation makes the index of a misaligned address too large. */
    u64 offset = address - cache->start;
    int shift = __builtin_ctz(size);
    u64 index = offset >> shift | offset << (-shift & 63);
    if (RARELY(index >= cache->count)) {
        if (index < cache->recorded_count) {
            if (offset != cache->run_end) start_run(block, cache, offset);
            cache->run_end = offset + size;
        } else
            block->check_access(t, block, cache, address, size, used_bytes, space, mode, point);
    }
    return (char *)address;
}

INLINE char *checked_shared(Thread *t, Block *block, const Constants *constants, u32 offset,
                            u32 size, u32 used_bytes, u32 point) {
    u64 end = (u64)offset + highest_bit(used_bytes) + 1;
    if (RARELY(end > constants->shared_size || offset % size))
        block->fault(t, block, offset % size ? MISALIGNED : OUTSIDE, offset, point);
    return constants->shared + offset;
}

INLINE int is_shared(Block *block, u64 address) {
    return address - (u64)block->shared < block->launch.shared_size;
}

INLINE int is_local(Thread *t, Block *block, u64 address) {
    return address - (u64)t->local < block->launch.local_size;
}

/* Checks that both stacks have room for a callee, whose frames would end at these addresses. */
INLINE void check_stacks(Thread *t, Block *block, u64 *registers, char *local, u32 point) {
    if (RARELY(registers > t->registers + block->launch.register_count ||
               local > t->local + block->launch.local_size))
        block->fault(t, block, STACK_OVERFLOW, 0, point);
}

typedef State Kernel(Thread *, Block *, const Constants *, u64 *registers, char *local);

/* Runs each of some lanes until it stops. The first saved register of a kernel that can stop says
 * where it resumes, and is 0 at the start. */
INLINE void run_each_lane(Kernel *kernel, int can_stop, Block *block, Warp *warp, u32 lanes) {
    const Launch *launch = &block->launch;
    Thread *threads = warp->threads;
    Constants constants = {threads->index, launch->block, block->index, launch->grid,
                           launch->shared_size, block->shared, warp};
    for (int word = 0; word < COPIED_PARAMETER_WORDS; word++)
        constants.parameters[word] = load(launch->parameters + 8 * word, 8);
    if (!can_stop) { /* the lanes are then the whole warp */
        Size *tid = &constants.tid, ntid = constants.ntid;
        for (Thread *t = threads, *last = t + highest_bit(lanes); t <= last; t++) {
            kernel(t, block, &constants, 0, t->local);
            if (RARELY(++tid->x == ntid.x) && (tid->x = 0, ++tid->y == ntid.y)) tid->y = 0, tid->z++;
        }
        warp->live = 0;
        return;
    }
    u32 exited = 0, at_barrier = 0;
    u64 *first_registers = threads->registers, register_count = launch->register_count;
    FOR_EACH_LANE(lane, lanes) {
        u64 *registers = first_registers + lane * register_count;
        block->fuel = FUEL;
        constants.tid = threads[lane].index;
        State state = kernel(&threads[lane], block, &constants, registers, threads[lane].local);
        if (state == EXITED) exited |= 1u << lane, registers[0] = 0;
        else if (state == AT_BARRIER) at_barrier |= 1u << lane;
        else warp->lanes[state] |= 1u << lane;
    }
    warp->live &= ~exited;
    warp->lanes[AT_BARRIER] |= at_barrier;
}
