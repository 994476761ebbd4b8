"""The interpreter of Python itself. `statements` and `expressions` have a rule for each node.

The other modules each hold the rules of the part of the language that they are named for.
"""
