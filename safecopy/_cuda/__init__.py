"""Loads the back end, which is PyCUDA or the simulator, and makes the driver calls that it lacks.

This package keeps no state about the program.
"""
