"""Checks an unmodified PyCUDA program, by hooks on the calls in the table of effects."""
