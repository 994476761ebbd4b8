/* The state of a launch, which the scheduler and a translated kernel share.
 *
 * `launches.py` mirrors Launch, Allocation and Report.
 */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

enum { WARP_SIZE = 32, BARRIERS = 16, MULTIPROCESSORS = 132 };

/* Why a thread has stopped running. */
typedef enum {
    EXITED,
    RETURNED,      /* only from a device function to its caller */
    READY,         /* it may run at once; a thread in a long loop stops to give others a turn */
    SPINNING,      /* it is in a loop that may be waiting for another thread's write */
    LOCKSTEP,      /* it waits for the rest of its warp to catch up, before a volatile access */
    AT_COLLECTIVE, /* it waits for the lanes in its mask, at a shuffle, a vote or __syncwarp */
    AT_BARRIER,
    SYSTEM_CALL,   /* it waits for Python to carry out printf, assert, malloc or free */
    STATES
} State;

typedef enum { GENERIC, GLOBAL, SHARED, LOCAL, PARAM } Space;
typedef enum { READ, WRITE, ATOMIC, MODES } Mode;
typedef enum { OUTSIDE, MISALIGNED, TRAP, DEADLOCK, STACK_OVERFLOW, BAD_JUMP, NO_MEMORY } Fault;

typedef struct Thread Thread;
typedef struct Warp Warp;
typedef struct Block Block;
typedef struct Worker Worker;

typedef struct {
    u32 x, y, z;
} Size;

typedef struct {
    u64 start, size;
} Allocation;

typedef struct {
    void (*run_lanes)(Block *, Warp *, u32 lanes); /* the translated kernel */
    Size grid, block;
    u32 shared_size, dynamic_shared_size; /* the first includes the second */
    u32 local_size, register_count;       /* the sizes of a thread's two stacks */
    u32 cache_count;                      /* how many instructions have an AddressCache */
    u32 parameters_size;
    const char *parameters;
    const u64 *variables;          /* the addresses of the module variables that the kernel uses */
    const Allocation *allocations; /* all live allocations, sorted by address */
    u64 allocation_count;
    u64 stop_at;        /* blocks from this index on are abandoned, after a fault or Ctrl-C */
    u64 next_block;     /* the index of the first block that no worker has taken */
    s64 recording_left; /* how many more bytes of bitmaps may be made; negative once exceeded */
    u8 **bitmaps;       /* if recording, for each allocation and mode, a bit for each byte */
} Launch;

/* A thread's fault or system call, for Python. */
typedef struct {
    u64 block, address;
    u32 thread, point, fault;
} Report;

struct Thread {
    Size index; /* threadIdx */
    u32 lane;
    u32 point; /* the instruction at which it has stopped, as an index into a table in Python */
    u32 group; /* the mask of a collective; afterwards, the lanes that took part */
    u64 value; /* its operand for a collective, or the address of a system call's arguments */
    Warp *warp;
    u64 *registers; /* the stack of registers that must outlast a stop */
    char *local;    /* the stack of local variables and parameters */
};

struct Warp {
    u32 lanes[STATES]; /* the lanes that are in each state */
    u32 live;          /* the lanes that have not exited */
    u32 barriers;      /* a bit for each barrier at which a lane is; 16 bits higher for bar.arrive */
    u32 votes;         /* the result of the latest bar.red */
    Thread *threads;
    u64 published[WARP_SIZE]; /* each lane's operand in its latest collective */
};

typedef struct {
    u32 expected; /* how many threads must arrive, or 0 for the whole block */
    u32 arrived, votes;
    u32 waiting; /* a bit for each warp that is blocked here */
} Barrier;

/* The memory that one instruction accessed last, so that most accesses need no search. */
typedef struct {
    u64 start;
    u64 count;          /* how many accesses of the instruction's size fit from `start` on */
    u64 recorded_count; /* the same if the accesses are recorded, in which case `count` is 0 */
    u8 *bitmap;
    u8 *marks; /* a byte for each chunk of the bitmap, which is set if the chunk has a bit set */
    u32 size, used_bytes;   /* of each of the instruction's accesses */
    u64 run_start, run_end; /* the offsets of the latest run: consecutive accesses, not yet logged */
} AddressCache;

/* The bytes in a chunk of a bitmap. A bitmap has a whole number of chunks, and then its marks. */
enum { CHUNK = 256 };

/* A finished run waits in its block's log. Setting many bits at once lets cache misses overlap. */
typedef struct {
    const AddressCache *cache;
    u64 start, end;
} Run;
enum { LOG_LENGTH = 256 };

struct Block {
    Launch launch; /* a copy, for quick access to the fields that never change */
    Size index;    /* blockIdx */
    u64 linear_index;
    int fuel; /* counts down in loops and calls; at zero the running thread gives others a turn */
    char *shared;
    void (*check_access)(Thread *, Block *, AddressCache *, u64 address, u32 size, u32 used_bytes,
                         Space, Mode, u32 point);
    void (*fault)(Thread *, Block *, Fault, u64 address, u32 point) __attribute__((noreturn));
    u64 (*nanoseconds)(void);
    void (*apply_log)(Block *);
    u64 logged; /* how many entries `log` has */
    Barrier barriers[BARRIERS];
    Run log[LOG_LENGTH];
    /* Only the scheduler uses the next fields. */
    Worker *worker;
    Block *next;
    Thread *threads;
    Warp *warps;
    u32 thread_count, warp_count, live_warps;
    u32 spins; /* how many times a warp has spun during this block's turn */
    AddressCache caches[];
};
