"""Finds hazards in source code, without running or importing it.

`safecopy check` and the mypy plugin both use this analysis.

The analysis interprets a file's syntax tree once, for all paths at the same time: each effect
is recorded with the condition under which it happens. A hazard is reported if some choice of
the conditions leads to it. What cannot be told is taken to be a wait. Read it in this order:

    logic, values, facts     conditions; what a name can stand for; what a test says of it
    flights                  what is in flight, and what is ordered after it
    sources, project         files, and the imports between them
    paths, machine           the interpreter's state
    findings                 a hazard in words
    work, unknown, arrays    what the device, unknown code and the host do to buffers
    steps                    the vocabulary of the tables of calls:
    plain, gpuarrays         PyCUDA's
    graphs, typed            safecopy's own
    library                  a call through those tables
    series, imports, members, reflection, builtin, calls, loops, targets, operators, displays,
    definitions, expressions, blocks, statements
                             Python itself
    relevance, entries       where interpretation starts
    checker                  one file's verdict
    files, command           which files to check; `safecopy check`
"""
