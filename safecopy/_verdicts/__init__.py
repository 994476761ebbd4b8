"""Decides what becomes of a conflict that the tracker has found.

The conflict is dismissed, suppressed, issued as a warning or raised as an error.

Reading order:

policy              suppresses, logs, warns or raises
accepted            decides whether the baseline accepts a hazard
kernel_conflicts    compares a kernel's actual bytes with the other access
kernel_notes        adds to a report what is known about the launch
foreign_doubts      drops or weakens a hazard that another library's calls may explain
variable_names      finds the program's names for the objects in a report
"""
