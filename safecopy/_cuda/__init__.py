"""Loads the back end, which is PyCUDA or the simulator, and makes the driver calls that it lacks.

It also finds the other CUDA libraries in the process.

Reading order:

backend     chooses and loads the back end
libcuda     read-only driver queries, through ctypes
bindings    events, graphs, host registration and 2-D copies, through `cuda-bindings`
libraries   the other CUDA libraries that are loaded
own_calls   keeps CUPTI's callback from taking safecopy's own calls for a library's
"""
