"""The typed API: devices, streams, events, buffers, kernels and graphs.

Each method validates its arguments, and passes the work to `_submit`.
"""
