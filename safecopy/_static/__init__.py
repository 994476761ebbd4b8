"""Finds hazards in source code, without running or importing it.

`safecopy check` and the mypy plugin both use this analysis.

The analysis interprets a file's syntax tree once, for all paths at the same time: each effect
is recorded with the condition under which it happens. A hazard is reported if some choice of
the conditions leads to it. Code that cannot be followed is assumed to wait.

Each of these imports only from those above it. Read them in this order:

    results, races   findings as data; how the races that lack one wait become one finding
    project/         files and notebooks, the imports between them, and what is worth analysing
    state/           conditions, values, and the accesses in flight
    containers/      lists, dicts and sets
    accesses/        what the device, the host and unknown code do to buffers
    libraries/       what the calls of PyCUDA and safecopy do
    python/          the interpreter of statements and expressions
    entry_points     where interpretation starts
    verdicts, cache, checker
                     one file's verdict
    exclusions, files, workers, command
                     which files to check, in which process; `safecopy check`
"""
