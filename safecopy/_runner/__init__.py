"""Runs a user's program or test suite with PyCUDA checked, for `safecopy run` and `--safecopy`.

It collects the results of every process, writes the reports and sets the exit status.

A reading order:

supervisor      `safecopy run` from start to end
program         starts the script or module as `python` would
shadowing       keeps the program's own random.py or queue.py apart from the standard modules
recorder        one process's results, and the configuration that all the processes share
flags           the flags that `run`, `check`, `report` and pytest share
reporting       what all four do with those flags, at their start and at their end
outputs         the files of `--json`, `--html` and `--sarif`, and the annotations
shutdown        makes the report at a normal exit
os_exit         makes the report at `os._exit`
termination     makes the report at a fatal signal
worker_threads  reports a hazard that ends a thread, and ends a program that then hangs
children        extends the run to forks, and to the programs that a process starts
inheritance     what such a program is told about the run
starters        wraps the functions that start a program, to tell it that
command_lines   recognizes a command that starts a Python which cannot be followed
bootstrap/      the `sitecustomize` that is safecopy's first code in the program
standby         waits there until the program imports PyCUDA or uses safecopy
joining         turns checking on in the program
child_results   carries the children's results to the main process
ranks           finds the MPI rank
pytest_checker  `pytest --safecopy`
pytest_results  which tests each finding occurred in
"""
