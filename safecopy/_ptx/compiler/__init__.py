"""Obtains a module's PTX from its CUDA C source, and caches the PTX on disk.

The PTX is only analysed: the machine code that the program runs is never changed.

    nvidia_wheels  finds nvcc and other files that pip has installed
    nvcc           one run of nvcc, and its cache entry
    background     a daemon that fills the cache while the program runs
    recipes        records how the program compiled a module, and finds the PTX for it
"""
