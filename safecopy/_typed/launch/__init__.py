"""Kernels and graphs."""
