"""Turns a compiled module and a launch into the accesses that the launch makes.

It analyses each kernel once with `_ptx`, and each launch only as far as a suspected hazard needs.

Reading order:

modules       what is known about each module and kernel: source, PTX and declarations
footprints    the accesses of one launch, conservative at first and narrowed on demand
parts         `AccessPart`, the detailed form in which two accesses are compared
inference     builds a launch's `AccessPart` objects from the PTX analysis
overruns      finds the accesses that are certain to leave their allocation
possible      the uncertain accesses of a foreign kernel, or through a texture or a stored pointer
recorded      the exact accesses of a launch that the simulator has recorded
signalling    decides whether a flag in memory may order two accesses
"""
