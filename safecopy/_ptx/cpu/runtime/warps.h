/* The results of collectives: instructions in which the lanes of a warp exchange values.
 *
 * These run after the scheduler has published the operands of all the lanes in `t->group`.
 */
#pragma once

#include "launch.h"

#define LANE (t->lane)
#define FOR_EACH_LANE(lane, mask) \
    for (u32 rest_ = mask, lane; rest_ && (lane = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

/* A shuffle's operand `c` holds a limit in its low byte, and in its next byte a mask of the lane
 * bits that select a segment of the warp. */
INLINE int shuffle_limit(Thread *t, u32 c) { return ((LANE & c >> 8) | (c & ~(c >> 8))) & 31; }

INLINE int shuffle_to(Thread *t, int lane, u32 c) {
    return lane <= shuffle_limit(t, c) ? lane : -1;
}

INLINE int shuffle_up(Thread *t, u32 distance, u32 c) {
    int lane = LANE - distance % 32;
    return lane >= shuffle_limit(t, c) ? lane : -1;
}

/* PTX leaves open what a lane that does not take part supplies. Here it is 0. */
INLINE u64 shuffled(Thread *t, int source) {
    int lane = source < 0 ? (int)LANE : source;
    return t->group >> lane & 1 ? t->warp->published[lane] : 0;
}

static inline u32 lanes_that_published(Thread *t, u64 value) {
    u32 lanes = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        lanes |= (u32)(t->warp->published[lane] == value) << lane;
    return lanes & t->group;
}

INLINE u32 ballot(Thread *t) { return lanes_that_published(t, 1); }

INLINE u32 matching_lanes(Thread *t) { return lanes_that_published(t, t->value); }

/* Combines the lanes' operands with a formula in `a` and `b`. `a` starts as this lane's. */
#define REDUCE(t, formula)                             \
    ({                                                 \
        FOR_EACH_LANE(lane, t->group & ~(1u << LANE)) { \
            __typeof__(a) b = t->warp->published[lane]; \
            a = (formula);                             \
        }                                              \
        a;                                             \
    })
