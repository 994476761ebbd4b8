"""Turns a compiled module and a launch into the accesses that the launch makes.

It runs the analysis in `_ptx` only as far as a suspected conflict needs.
"""
