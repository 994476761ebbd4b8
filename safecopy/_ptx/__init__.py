"""Works out from a kernel's PTX which bytes a launch reads and writes, and runs it on the CPU.

It also obtains that PTX from nvcc, and parses kernel signatures.

`analysis` is the entry point for the analysis. Read the parts in this order:

    compiler     from CUDA C source to PTX
    syntax       from PTX text to statements; kernel parameters and argument layout
    instructions the table of instructions that only compute a value
    lowering     from statements to one flat list of simple *steps*
    budgets      limits on the work that an analysis may do
    flow         analyses that hold for every launch: points-to, roles, slicing, spin loops
    footprints   the bytes that one launch touches
    analysis     runs the stages on demand, and caches the results
    cpu          translates a kernel to C and runs it, for the simulator

These terms are used throughout:

    step         one operation of a lowered kernel, such as an addition or an access
    packed       a launch's packed arguments are the one buffer in which the driver receives them
    root         the base of a pointer: a pointer argument (identified by its offset in the
                 packed arguments) or a module variable (identified by its name)
    role         the modes (read, write, atomic) in which a kernel may access memory through a root
    frame        a thread's local variable or a function's parameter, which PTX addresses as memory
"""
