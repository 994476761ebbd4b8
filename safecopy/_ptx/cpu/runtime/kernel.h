/* What a translated kernel includes: checked access to memory, and the loop over a warp's lanes. */
#pragma once

#include "floats.h"
#include "integers.h"
#include "launch.h"
#include "warps.h"

/* A loop that accesses global memory uses up the fuel in a few iterations. Neighbouring threads
 * usually access neighbouring addresses, so short turns keep their data in the CPU's cache. */
enum { FUEL = 1024, FUEL_FOR_MEMORY = 128 };

INLINE u64 load(const char *address, int size) {
    u64 value = 0;
    __builtin_memcpy(&value, address, size);
    return value;
}

INLINE void store(char *address, u64 value, int size) { __builtin_memcpy(address, &value, size); }

INLINE void set_later(DelayedBits *delayed, char *byte, u8 mask) {
    u64 *entry = &delayed->entries[delayed->count++ % DELAY];
    __builtin_prefetch(byte, 1);
    set_now(*entry);
    *entry = (u64)byte << 8 | mask;
}

/* Checks an access outside shared memory, and records it. `used_bytes` has a bit for each byte of
 * the access that counts, since the compiler may load more than the source reads. */
INLINE char *checked(Thread *t, Block *block, u32 cache_index, u64 address, u32 size,
                     u32 used_bytes, Space space, Mode mode, u32 point) {
    AddressCache *cache = &block->caches[cache_index];
    /* The rotation makes the index of a misaligned address too large. */
    u64 offset = address - cache->start;
    int shift = __builtin_ctz(size);
    if (RARELY((offset >> shift | offset << (-shift & 63)) >= cache->count))
        block->check_access(t, block, cache, address, size, used_bytes, space, mode, point);
    else if (RARELY(cache->bitmap)) {
        char *bits = (char *)cache->bitmap + offset / 8;
        u64 mask = (u64)used_bytes << offset % 8;
        if (!cache->marks[offset / 8 / CHUNK]) cache->marks[offset / 8 / CHUNK] = 1;
        if (mode != READ) __builtin_prefetch((char *)address, 1);
        if (size > 8) store(bits, load(bits, size / 8) | mask, size / 8);
        else set_later(block->delayed, bits, mask);
    }
    return (char *)address;
}

INLINE char *checked_shared(Thread *t, Block *block, u32 offset, u32 size, u32 used_bytes,
                            u32 point) {
    u64 end = (u64)offset + highest_bit(used_bytes) + 1;
    if (RARELY(end > block->launch.shared_size || offset % size))
        block->fault(t, block, offset % size ? MISALIGNED : OUTSIDE, offset, point);
    return block->shared + offset;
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

/* Defines `run_lanes`, which runs each of some lanes until it stops. The first saved register of a
 * function that can stop says where it resumes, and is 0 at the start. */
#define DEFINE_RUN_LANES(kernel, can_stop)                                                      \
    __attribute__((visibility("default"))) void run_lanes(Block *block, Warp *warp, u32 lanes) { \
        u32 exited = 0;                                                                         \
        for (Thread *threads = warp->threads; lanes; lanes &= lanes - 1) {                      \
            Thread *t = threads + __builtin_ctz(lanes);                                         \
            if (can_stop) block->fuel = FUEL;                                                   \
            State state = kernel(t, block, t->registers, t->local);                             \
            if (state == EXITED) {                                                              \
                exited |= lanes & -lanes;                                                       \
                if (can_stop) t->registers[0] = 0;                                              \
            } else                                                                              \
                warp->lanes[state] |= lanes & -lanes;                                           \
        }                                                                                       \
        warp->live &= ~exited;                                                                  \
    }
