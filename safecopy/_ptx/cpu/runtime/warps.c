/* Schedules the threads of one block: collectives, lockstep within a warp, and barriers.
 *
 * A thread runs until it stops for one of the reasons in State. Its registers and its place in the
 * code are then in its own stacks, so that any other thread can run next.
 */
#include "warps.h"
#include "worker.h"

static u32 take(Warp *warp, State state) {
    u32 lanes = warp->lanes[state];
    warp->lanes[state] = 0;
    return lanes;
}

static void release_group(Warp *warp, State state, u32 group) {
    FOR_EACH_LANE(lane, group) {
        warp->published[lane] = warp->threads[lane].value;
        warp->threads[lane].group = group;
    }
    warp->lanes[state] &= ~group;
    warp->lanes[READY] |= group;
}

/* Releases each set of lanes that have all reached a collective with the same mask. Lanes that have
 * exited are not waited for. */
static void release_collectives(Warp *warp) {
    for (u32 rest = warp->lanes[AT_COLLECTIVE]; rest;) {
        u32 mask = warp->threads[__builtin_ctz(rest)].group & warp->live, same = 0;
        FOR_EACH_LANE(lane, rest) same |= (u32)((warp->threads[lane].group & warp->live) == mask) << lane;
        if (!(mask & ~same)) release_group(warp, AT_COLLECTIVE, same);
        rest &= ~same;
    }
}

/* Releases the lanes that are earliest in the code, so that lanes that have diverged meet again.
 * Warp-synchronous code, which has volatile accesses in place of barriers, relies on that. */
static void release_lockstep(Warp *warp) {
    u32 earliest = -1, group = 0;
    FOR_EACH_LANE(lane, warp->lanes[LOCKSTEP]) {
        u32 point = warp->threads[lane].point;
        if (point < earliest) earliest = point, group = 0;
        if (point == earliest) group |= 1u << lane;
    }
    release_group(warp, LOCKSTEP, group);
}

/* Warps that have exited are not waited for, unless the barrier names a number of threads. */
static void release_if_complete(Block *block, Barrier *barrier) {
    u32 expected = barrier->expected ? barrier->expected : block->live_warps * WARP_SIZE;
    if (!barrier->arrived || barrier->arrived < expected) return;
    FOR_EACH_LANE(index, barrier->waiting) {
        Warp *warp = &block->warps[index];
        warp->lanes[READY] = take(warp, AT_BARRIER);
        warp->votes = barrier->votes;
    }
    *barrier = (Barrier){0};
}

/* A warp arrives at a barrier once all its live lanes have, and counts as 32 threads. */
static void arrive(Block *block, Warp *warp) {
    if (warp->barriers & (warp->barriers - 1)) return; /* its lanes are at different barriers */
    int bit = __builtin_ctz(warp->barriers);
    Barrier *barrier = &block->barriers[bit % BARRIERS];
    warp->barriers = 0;
    barrier->arrived += WARP_SIZE;
    if (bit < BARRIERS) barrier->waiting |= 1u << (warp - block->warps);
    else warp->lanes[READY] = take(warp, AT_BARRIER);
    release_if_complete(block, barrier);
}

/* Gives each warp one turn. Returns whether a thread has asked for a system call. */
int run_warps(Block *block) {
    u32 has_run = 0, system_calls = 0, was_live = block->live_warps;
    for (Warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        if (!warp->lanes[READY] && warp->lanes[LOCKSTEP]) release_lockstep(warp);
        u32 lanes = take(warp, READY);
        if (!lanes && (lanes = take(warp, SPINNING))) block->spins++;
        if (!lanes) continue;
        block->launch.run_lanes(block, warp, lanes);
        has_run = 1;
        system_calls |= warp->lanes[SYSTEM_CALL];
        if (!warp->live) block->live_warps--;
        else if (warp->lanes[AT_BARRIER] == warp->live) arrive(block, warp);
        else release_collectives(warp);
    }
    if (block->live_warps && block->live_warps < was_live)
        for (int id = 0; id < BARRIERS; id++) release_if_complete(block, &block->barriers[id]);
    for (Warp *warp = block->warps; !has_run; warp++)
        if (warp->live) {
            Thread *t = &warp->threads[__builtin_ctz(warp->live)];
            fault(t, block, DEADLOCK, 0, t->point);
        }
    return system_calls != 0;
}
