"""Lowers a kernel's PTX statements to a flat list of simple steps, with all calls inlined.

The later analyses then handle a few operations in place of the whole instruction set.

    steps                  the intermediate representation
    used_bytes             which bytes of a wide load the kernel really uses
    builder                emits steps, and resolves names and operands
    compute_instructions   arithmetic, logic and conversions
    memory_instructions    loads, stores, atomics, fences and barriers
    speculation            loads that the compiler has hoisted out of a condition
    inlining               control flow and calls; `lower_kernel` is the entry point
"""
