"""The one path by which copies, launches, waits and frees reach the driver.

Each is checked with the tracker, passed to the driver, and then committed to the tracker.
"""
