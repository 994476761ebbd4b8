"""Compiles typed kernels, and launches them.

A launch checks its arguments against the kernel's parameters, packs them, and submits the work.

Reading order: `kernels`, `modules`, `cpp_names`, `signatures`, `placement`, `binding`, `launcher`,
`stand_ins`.
"""
