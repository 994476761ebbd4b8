"""Runs a kernel on the CPU, by translating its PTX to C for the host's compiler.

Each PTX function becomes a C function that can stop and later resume, so one CPU thread can run all
the threads of a block in turn. A thread stops at a barrier, at a shuffle, and now and then in a
loop. Every access to memory is checked, so a faulty kernel cannot damage the process.

Reading order:

    types          PTX's types, and an instruction split into its types and other modifiers
    operands       names and operands as C expressions; the layout of memory
    compute        the instructions that only compute a value
    memory         loads, stores and atomics
    collectives    barriers, shuffles and votes
    control        branches and calls
    functions      one whole function, and which of its registers must outlast a stop
    kernels        a kernel and its callees, as a loaded library
    launches       runs a launch on one or more cores, and reports faults and recorded accesses
    system_calls   `printf`, `assert`, `malloc` and `free`
    runtime/       the C code: `launch.h` first, then the scheduler in `warps.c` and `blocks.c`

A *point* is an instruction at which a thread can stop or fault. C knows it by its number.
"""
