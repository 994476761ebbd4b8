"""Interprets a kernel's program slice to find the exact addresses that a launch accesses.

Threads run side by side as NumPy arrays, and induction variables let one run stand for many thread
blocks or loop iterations.

    affine          values that are affine in induction variables and root addresses
    evaluation      the result of each step on such values
    thread_groups   threads that are at the same point, with their registers
    execution       branches and loops
    grids           divides a launch's grid into thread groups
"""
