"""Owns the state that a process shares: settings, back end, tracker and findings.

It also maps the program's objects, pointers and stack frames to the tracker's records.

Reading order:

state           the `Session` object, and `get_backend`
settings        reads and validates the settings (`pyproject` finds the TOML table)
control         the public `configure` and `summary`
registry        the tracker's record for each context, stream, event and allocation
operands        the allocation and the bytes that a pointer or an array refers to
foreign         other libraries' memory, events and textures, and CUDA arrays
sites           the line of the program that made a call
declarations    the public `declare_kernel`
suppression     the public `unchecked`, ignore comments and ignored files
quarantine      delays the reuse of freed device addresses in debug mode
"""
