"""Implements the `safecopy` command.

It parses the command line, and calls the package that does the work of each subcommand.
"""
