"""Finds the host waits that a run did not need, or that something cheaper could replace.

The advisor follows the program's order without the host's waits. Whenever an access conflicts with
an earlier one that streams and events alone do not order, it notes which lines' waits do. That is a
*requirement*: at least one of those lines must stay. At the end it takes away as many lines as the
requirements allow, so all of the advice holds together.

A wait *covers* the work that has finished when it returns. In reading order:

device_order    the order that streams and events give
choices         the forms that a line's wait can take, the requirements, and the final choice
waits           what each form covers, and the requirement for an access
access_log      the earlier accesses to each allocation
memory          the requirements for each use of memory
statements      which waits are statements that the program could do without
replacements    the cheaper forms of a wait, as code; `stream_names` finds the streams for them
unseen          the work and the accesses of which too little is known
advisor         the class that the rest of safecopy calls
"""
