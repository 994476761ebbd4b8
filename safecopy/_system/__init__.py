"""Helpers for Python and the operating system: locks, finalizers, stack frames and a disk cache.

They stay correct across forks, signals and interpreter exit, and know nothing of CUDA.
"""
