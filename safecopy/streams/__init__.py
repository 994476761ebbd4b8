"""Devices, streams and events, and `Pending`: a copy that is in flight."""
