"""Checks an unmodified PyCUDA program, by replacing PyCUDA's functions and methods with hooks.

Each hook tells the session what its call reads, writes or waits for, and calls PyCUDA's original.

Most functions here take the original and return its hook. In reading order:

patching      installs and removes the hooks; `rebinding` updates names that were already imported
startup       installs them once the program imports PyCUDA, which `imports` detects
transfers     copies and memsets
streams       contexts, streams and events
allocations   allocating, freeing and memory pools
launches      kernel launches; `packing` finds where each argument lies
compilation   compiling and loading modules
aborts        keeps PyCUDA from aborting the process at exit; `simulated_exit` is the
              simulator's counterpart
"""

from collections.abc import Callable
from typing import Any

Call = Callable[..., Any]  # a function or method of PyCUDA's, or its hook
