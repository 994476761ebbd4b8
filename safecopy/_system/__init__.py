"""Provides helpers for Python and the operating system, which know nothing of CUDA.

They stay correct across forks, signals and interpreter exit.

c_libraries  compiles and loads the package's C files
caches       stores files in the user's cache folder
finalizers   runs a callback when an object is deallocated
frames       inspects Python stack frames
imports      runs a callback when a module is imported
locks        a lock that is safe across forks and interrupts
properties   a `cached_property` that is safe across forks
"""
