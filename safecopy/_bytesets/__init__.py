"""Arbitrary sets of bytes, stored as NumPy arrays of runs.

They describe accesses that one `Region` cannot, such as a kernel's or a fancy index's.
"""
