"""The process's one tracker, its settings and back end, and what is done about a hazard."""
