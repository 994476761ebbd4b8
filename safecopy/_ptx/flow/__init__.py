"""Analyses the data flow and control flow of a lowered kernel.

Every result here holds for all launches, whatever their grid and arguments.

    points_to      where each register may point
    roles          the modes in which each root is accessed
    cas_loops      the plain read that starts an `atomicCAS` retry loop
    local_memory   promotes parameters and local variables to registers
    control_flow   basic blocks, loops, post-dominators and control dependence
    slices         the program slice that determines addresses
    spins          loops that wait for a flag, and the accesses that can follow them
"""
