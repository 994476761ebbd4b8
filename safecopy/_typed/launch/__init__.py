"""Compiles typed kernels, and launches them.

A launch checks its arguments against the kernel's parameters, packs them, and submits the work.

Reading order: `kernels`, `building`, `placement`, `binding`, `launcher`, `stand_ins`.
"""
