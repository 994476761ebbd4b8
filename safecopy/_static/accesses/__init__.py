"""What the device, the host and unknown code do to buffers.

messages       a hazard in words
checks         checks an access against those in flight, and puts it in flight
unknown_code   what code that the analysis cannot see may have waited for
extents        which part of a buffer an index or an offset covers
arrays         the host's accesses through NumPy, indexing and operators
"""
