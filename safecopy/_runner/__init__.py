"""Runs a program under the hooks, for `safecopy run`.

It collects the results of every process, writes the reports and sets the exit status.
"""
