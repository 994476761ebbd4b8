"""Streams and events, and the ways to wait for work in flight.

The public classes are built on `DriverEvent`, which pairs a CUDA event with its tracked state.

Reading order: `driver_events`, `event_pools`, `pending`, `streams`, `strategies`, `scopes`; for
background waits, `inboxes`, `waiter`, `callbacks`, `asyncio_wait`; for other libraries,
`foreign_handles`, `foreign`, `dropped_streams`, `tracked_streams`.
"""
