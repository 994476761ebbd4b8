- id: safecopy
  name: safecopy
  description: Find races with async CUDA copies in PyCUDA code, without running it.
  entry: safecopy check
  language: python
  types_or: [python, jupyter]
  require_serial: true  # one process shares its analysis of the modules that the files import
  minimum_pre_commit_version: "2.9.2"
