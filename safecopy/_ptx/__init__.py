"""What a kernel touches, from its PTX. `analysis` is the way in. Read it in this order:

    signatures, arguments        a kernel's parameters in CUDA C, and how its arguments are packed
    nvcc, background, compiling  from source to PTX
    syntax                       from PTX to statements
    steps, used_bytes, writer, formulas, transfers, speculation, inlining
                                 from statements to one flat list of simple steps
    origins, roles               where each register may point, and so each pointer's role
    frames, blocks, slices       the part of the kernel that decides addresses and branches
    spins                        where it waits for a flag, and what can come after that
    lattices, bytesets, launches sets of bytes; the question about one launch, and its answer
    budgets, floats, arithmetic, linear, evaluation, groups, execution, sweeps
                                 running that part exactly, for many threads at once
    spans, intervals             bounds, where that cannot be done
    tallies, surveys             adding both up
    polynomials, ranges, unrolling, symbolic, paths, regions
                                 the same part as formulas, which bound any launch at once
    analysis                     the questions that can be asked, and the answers remembered

A *root* is where a pointer comes from: an offset in the packed arguments, or a module's variable.
"""
