"""The one path by which copies, launches, waits and frees reach the driver.

Each is checked with the tracker, passed to the driver, and then committed to the tracker.

Reading order:

operations          `submit`, and the copies, launches and frees that are built on it
ordering            event records and waits
interrupts          tells a failed call from one that a signal handler interrupted
stored_pointers     what a kernel may reach through addresses that the host has put in memory
indirect_launches   launches whose accesses depend on what memory holds
recordings          has the simulator run and record such a launch
captures            work that goes into a CUDA graph instead of a stream
replays             the accesses of one replay of a graph
early_reads         small uploads that the driver starts too early
foreign             the public `declare_access` and `declare_wait`
"""
