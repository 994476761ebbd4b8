"""Derives, once for each kernel, formulas that bound the accesses of any launch.

The formulas are compiled to a Python function, the kernel's *region function*, which is fast enough
to call on every launch. The docstring of `codegen` shows one.

    polynomials           polynomials over a launch's sizes and arguments
    ranges                the bounds of a polynomial under path constraints
    unrolling             the shape of a loop that the compiler has unrolled
    symbolic_evaluation   the result of each `Step`, as a polynomial
    symbolic_execution    branches and loops
    codegen               generates the region function
"""
