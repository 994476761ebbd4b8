"""Sees the hand-offs between host threads, and passes the threads' clocks along them.

A *hand-off* is a pair of calls by which one thread lets another go on, such as `put` and `get`. The
receiving thread is then ordered after all that the sender was ordered after when it sent.

A reading order:

control         when threads have clocks
channels        where a clock is kept between the two ends of a hand-off
callers         tells the program's hand-offs from those that libraries make for themselves
python_methods  hooks threads, queues, events, semaphores and asyncio
c_methods       hooks locks and `SimpleQueue`, through lock_hooks.c
"""
