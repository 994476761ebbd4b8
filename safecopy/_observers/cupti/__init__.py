"""Sees the driver calls of other libraries, such as PyTorch and CuPy, through CUPTI's callbacks.

It tells the tracker of them before its next verdict, and reports their hazards afterwards.

A *foreign* call is a call to the driver that neither PyCUDA nor safecopy makes. CUPTI passes each
one to a C function, which appends a *record* to a queue. That function never takes the GIL, because
PyCUDA holds the GIL while it waits for the device.

A reading order:

listener        decides when to subscribe, and raises the hazards
subscription    finds CUPTI, subscribes, and takes the records from the queue
driver_calls    the table of the driver's functions, and of their parameters
records         applies the records to the tracker
kernel_names    shortens a kernel's name for a report
callback.c      turns a call into a record
queue.c         the queue, and the table of the texts that records refer to
call_sites.c    finds the program's line without the GIL
own_calls.c     tells PyCUDA's calls from foreign ones
"""
