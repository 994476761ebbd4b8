"""The one path by which copies, launches, waits and frees reach the driver.

Each is checked with the tracker, passed to the driver, and then committed to the tracker.

Reading order:

operations     `submit`, and the copies, launches and frees that are built on it
ordering       event records and waits
interrupts     tells a failed call from one that a signal handler interrupted
captures       work that goes into a CUDA graph instead of a stream
replays        the accesses of one replay of a graph
stored_pointers  what a kernel may reach through pointers that the host has uploaded
recordings     has the simulator run and record a launch whose addresses come from data
early_reads    small uploads that the driver starts too early
foreign        the public `declare_access` and `declare_wait`
"""
