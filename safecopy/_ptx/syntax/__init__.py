"""Parses PTX text and CUDA C kernel signatures, without interpreting any instruction.

It also computes where each argument lies in the buffer that a launch passes to a kernel.

    literals     numbers
    variables    declarations of variables, and their initializers
    parser       PTX modules, functions and statements
    c_text       CUDA C source without its comments and strings
    signatures   kernel parameters and module variables, from CUDA C source
    arguments    the layout of the packed arguments
"""
