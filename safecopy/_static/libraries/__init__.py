"""What the calls of PyCUDA and safecopy do, as tables.

steps                            the vocabulary of the tables
pycuda_driver, pycuda_gpuarray   PyCUDA's calls
graphs, typed_api                safecopy's calls
dispatch                         finds a call's row, or else treats the call as unknown code
"""
