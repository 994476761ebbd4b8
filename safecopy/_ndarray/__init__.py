"""The ndarray subclass that checks the host's accesses to page-locked and managed memory.

It works out which bytes each NumPy call reads or writes, and submits those as accesses.
"""
