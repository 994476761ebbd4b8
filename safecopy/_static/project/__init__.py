"""The project's files, before any is interpreted.

sources      one file's text and syntax tree
modules      which file an import leads to
relevance    which functions can lead to a hazard
"""
