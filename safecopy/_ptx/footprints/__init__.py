"""Computes the footprint of one launch: the bytes that it accesses through each root.

It runs the kernel's program slice exactly where the budget allows, and otherwise finds bounds.

    launches            the input (a launch) and the output (the bytes accessed through a root)
    arithmetic, floats  the result of each step, for known operands
    interpreter         exact footprints, by interpreting the slice for many threads at once
    strided_intervals   the abstract domain for bounds
    interval_analysis   bounds, by abstract interpretation
    accumulator         collects accesses and bounds into sets of bytes
    launch_analysis     combines the interpreter with the interval analysis
    reach               the outermost bytes that are certainly accessed, for finding overruns
    cache               keeps recent footprints
    formulas            bounds as closed formulas, derived once and evaluated for each launch
"""
