"""What the calls of PyCUDA and safecopy do, as tables.

steps                            the vocabulary of the tables
pycuda_driver, pycuda_gpuarray   PyCUDA's calls
described_copies                 `Memcpy2D` and `Memcpy3D`
kernels                          what a launch does to its arguments
other_libraries                  which other libraries read arrays, and which wait
graphs, typed_api                safecopy's calls
downloads                        results that were overwritten before their wait
dispatch                         finds a call's row, or else treats the call as unknown code
"""
