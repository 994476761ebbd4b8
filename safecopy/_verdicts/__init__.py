"""Decides what becomes of a conflict that the tracker has found.

The conflict is dismissed, suppressed, issued as a warning or raised as an error.
"""
