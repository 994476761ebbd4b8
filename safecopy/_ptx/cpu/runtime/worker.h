/* A worker is the state of one CPU thread that runs blocks of a launch. */
#pragma once

#include <setjmp.h>

#include "launch.h"

struct Worker {
    Report report; /* first, so that Python can find it */
    Launch *launch;
    u8 **bitmaps;              /* as in Launch, but with only this worker's accesses */
    u64 next_block, end_block; /* the blocks that it has taken and not started */
    Block *running;
    Block *parked, *last_parked; /* a queue of blocks that seem to wait for another block */
    Block *spare;                /* a list of finished blocks, whose memory can be reused */
    u64 block_count;             /* how many blocks it has allocated */
    u64 spins;                   /* how many times warps have spun since a block last finished */
    Thread *caller;              /* the thread whose system call is being reported */
    jmp_buf on_fault;
};

INLINE u64 volume(Size size) { return (u64)size.x * size.y * size.z; }

__attribute__((noreturn)) void fault(Thread *, Block *, Fault, u64 address, u32 point);
void check_access(Thread *, Block *, AddressCache *, u64 address, u32 size, u32 used_bytes, Space,
                  Mode, u32 point);
void apply_log(Block *);
int run_warps(Block *);
