"""The project's files, before any is interpreted.

sources      one file's text and syntax tree
modules      which file an import leads to
concurrency      what kinds of unordered work a file can have
kernel_roles     how a kernel uses its pointers, from its CUDA C
kernel_sources   finds a kernel's CUDA C by its name
signals      which events and queues are signalled after a wait for the GPU
relevance    which functions can lead to a hazard
"""
