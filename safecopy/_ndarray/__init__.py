"""The ndarray subclass that checks the host's accesses to page-locked and managed memory.

It works out which bytes each NumPy call reads or writes, and checks those against the work in
flight.

A "tracked" array is an instance of that subclass. A "plain" array is an ordinary `np.ndarray`; a
plain view of a tracked array has the same memory, and is checked only if it is
"watched". In reading order:

tracked            the subclass; `elements` has its `flat` iterator and its structured scalars
fast_path          where NumPy's calls arrive, and go ahead if `bounds_check` rules out a hazard
full_check         checks every other call, argument by argument
roles              how a call uses each argument, from `numpy_functions` and `rules`
selections         which bytes an index or a mask picks; `index_kinds` classifies indexes
host_accesses      compares those bytes with the work in flight, and reports hazards
interception       installs the hooks of numpy_hooks.c, for calls that NumPy tells no subclass of
intercepted_calls  the handlers of those hooks
plain_views        the watched arrays, and the buffers that other code has borrowed
buffer_protocol    exports a typed buffer's bytes, as to `readinto`
results            makes NumPy's results tracked again if they are views
lookalikes         makes our classes print and pickle as NumPy's do
warning_frames     makes NumPy's warnings point at the program's line
padding            gives an array pages of its own, for the page guards
"""
