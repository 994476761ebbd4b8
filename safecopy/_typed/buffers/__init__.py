"""Typed buffers, and the ndarray that checks each access to host memory."""
