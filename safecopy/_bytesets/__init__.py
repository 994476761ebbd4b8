"""Represents arbitrary sets of bytes, and tests them for overlap and containment.

The sets describe accesses that one `Region` cannot, such as a kernel's or a fancy index's.

    byte_runs   operations on the two building blocks: runs, and strided regions
    byte_sets   `ByteSet`, which combines the two
    bit_sets    `BitSet`, a `ByteSet` for the scattered bytes that the simulator records
"""
