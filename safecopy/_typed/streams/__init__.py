"""Devices, streams and events, and the ways to wait for work that is in flight."""
