/* Finds the memory that an address lies in, for an access that misses its AddressCache.
 *
 * Generic, global, local and parameter addresses are all addresses in this process.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "worker.h"

static int contains(Allocation memory, u64 address) { return address - memory.start < memory.size; }

/* Returns the memory around an address, with a size of 0 if the thread may not access it. `index`
 * is set only for one of the launch's allocations. */
static Allocation find(Thread *t, Block *block, u64 address, Space space, Mode mode, u64 *index) {
    const Launch *launch = &block->launch;
    Allocation local = {(u64)t->local, launch->local_size};
    Allocation shared = {(u64)block->shared, launch->shared_size};
    Allocation parameters = {(u64)launch->parameters, launch->parameters_size};
    if (space != GLOBAL && contains(local, address)) return local;
    if (space != GLOBAL && mode == READ && contains(parameters, address)) return parameters;
    if (space == GENERIC && contains(shared, address)) return shared;
    u64 low = 0, high = space == GLOBAL || space == GENERIC ? launch->allocation_count : 0;
    while (low < high) {
        u64 middle = (low + high) / 2;
        if (contains(launch->allocations[middle], address))
            return launch->allocations[*index = middle];
        if (address < launch->allocations[middle].start) high = middle;
        else low = middle + 1;
    }
    return (Allocation){address, 0};
}

static u64 chunk_count(Allocation memory) { return (memory.size + 8 * CHUNK - 1) / (8 * CHUNK); }

/* A launch with many threads may touch all of a large bitmap, which takes fewer page faults with
 * huge pages. */
static void ask_for_huge_pages(const Launch *launch, u8 *bitmap, u64 size) {
#ifdef MADV_HUGEPAGE
    u64 huge = 2 << 20, skipped = -(u64)bitmap % huge;
    double threads = (double)volume(launch->grid) * volume(launch->block);
    if (size >= skipped + huge && threads * 4096 >= size)
        madvise(bitmap + skipped, (size - skipped) / huge * huge, MADV_HUGEPAGE);
#endif
}

/* Returns this worker's bitmap for an allocation and a mode, or null if there is no room for it.
 *
 * The first worker to need a bitmap also makes it the launch's, and counts it against the limit.
 * So whether the limit is passed does not depend on the number of workers. */
static u8 *bitmap_for(Worker *worker, u64 index, Mode mode) {
    Launch *launch = worker->launch;
    u64 slot = index * MODES + mode, size = chunk_count(launch->allocations[index]) * (CHUNK + 1);
    if (worker->bitmaps[slot] || __atomic_load_n(&launch->recording_left, __ATOMIC_RELAXED) < 0)
        return worker->bitmaps[slot];
    u8 *bitmap = worker->bitmaps[slot] = calloc(size, 1), *none = 0;
    if (bitmap) ask_for_huge_pages(launch, bitmap, size);
    if (!bitmap)
        __atomic_store_n(&launch->recording_left, -1, __ATOMIC_RELAXED);
    else if (__atomic_compare_exchange_n(&launch->bitmaps[slot], &none, bitmap, 0,
                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        __atomic_sub_fetch(&launch->recording_left, size, __ATOMIC_RELAXED);
    return bitmap;
}

static inline void set_bits(Run run) {
    const AddressCache *cache = run.cache;
    u64 size = cache->size, used_bytes = cache->used_bytes;
    for (u64 offset = run.start; offset < run.end;) {
        u8 *bits = cache->bitmap + offset / 8, *mark = cache->marks + offset / 8 / CHUNK;
        if (!*mark) *mark = 1;
        if (run.end - offset >= 64 && offset % 64 == 0 && used_bytes + 1 == 1ull << size) {
            *(u64 *)bits = -1;
            offset += 64;
            continue;
        }
        for (u64 mask = used_bytes << offset % 8; mask; mask >>= 8) *bits++ |= mask;
        offset += size;
    }
}

void apply_log(Block *block) {
    Run *end = block->log + block->logged;
    for (Run *run = block->log; run < end; run++)
        __builtin_prefetch(run->cache->bitmap + run->start / 8);
    for (Run *run = block->log; run < end; run++) set_bits(*run);
    block->logged = 0;
}

/* Sets the bits of all the recorded accesses that went through a cache. */
static void flush(Block *block, AddressCache *cache) {
    apply_log(block);
    set_bits((Run){cache, cache->run_start, cache->run_end});
}

void check_access(Thread *t, Block *block, AddressCache *cache, u64 address, u32 size,
                  u32 used_bytes, Space space, Mode mode, u32 point) {
    u64 index = -1, first_used = address + __builtin_ctz(used_bytes);
    Allocation memory = find(t, block, first_used, space, mode, &index);
    if (!contains(memory, address + 31 - __builtin_clz(used_bytes)))
        fault(t, block, OUTSIDE, address, point);
    if (address % size) fault(t, block, MISALIGNED, address, point);
    u8 *bitmap = block->launch.bitmaps && index != (u64)-1 ? bitmap_for(block->worker, index, mode) : 0;
    u8 *marks = bitmap ? bitmap + chunk_count(memory) * CHUNK : 0;
    for (u64 offset = address - memory.start, left = used_bytes; bitmap && left; offset++, left >>= 1)
        if (left & 1) bitmap[offset / 8] |= 1 << offset % 8, marks[offset / 8 / CHUNK] = 1;
    /* Only registered host memory can start at an address that is not aligned for every access. */
    u64 count = memory.start % size ? 0 : memory.size / size;
    flush(block, cache);
    *cache = (AddressCache){memory.start, bitmap ? 0 : count, bitmap ? count : 0, bitmap, marks,
                            size, used_bytes};
}

/* For the thread that is making a system call, returns how many bytes it may read at an address. */
u64 sc_readable(Worker *worker, u64 address) {
    u64 index;
    Allocation memory = find(worker->caller, worker->running, address, GENERIC, READ, &index);
    return memory.start + memory.size - address;
}

/* Moves a finished worker's recorded accesses into the launch's bitmaps, which Python frees. */
void sc_merge_bitmaps(Worker *worker) {
    Launch *launch = worker->launch;
    /* The recording of a launch counts only if all its blocks have finished, and so are spare. */
    for (Block *block = worker->spare; worker->bitmaps && block; block = block->next)
        for (u32 index = 0; index < launch->cache_count; index++) {
            flush(block, &block->caches[index]);
            block->caches[index] = (AddressCache){0};
        }
    for (u64 slot = 0; worker->bitmaps && slot < launch->allocation_count * MODES; slot++) {
        u8 *own = worker->bitmaps[slot], *merged = launch->bitmaps[slot];
        if (own && own != merged) {
            u64 count = chunk_count(launch->allocations[slot / MODES]);
            for (u64 chunk = 0, marks = count * CHUNK; chunk < count; chunk++) {
                if (!own[marks + chunk]) continue;
                merged[marks + chunk] = 1;
                for (u64 at = chunk * CHUNK; at < (chunk + 1) * CHUNK; at += 8)
                    *(u64 *)(merged + at) |= *(u64 *)(own + at);
            }
            free(own);
        }
        worker->bitmaps[slot] = 0;
    }
}

void sc_free(void *memory) { free(memory); }
