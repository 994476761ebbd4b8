"""Detects racing accesses just after they happen: the host's from any code, and other libraries'.

For the host's, it protects the pages of memory that is in flight, and uses checksums where it
cannot. Debug mode does that for all work, and a default run for a sample of the copies. The package
`cupti` sees the other libraries, and `hand_offs` sees how the host's threads order each other.

A *page guard* is a protection set with `mprotect`: a source allows only reads, and a destination
allows nothing. A forbidden access faults. The fault handler records the fault and *opens* the
guard, so that the access can finish, and the guard is *closed* again afterwards. A guard is
*lifted*, which removes it for good, when the host waits for the work.

A reading order:

sample_counts   chooses the sample
sampling        guards a chosen copy, unless that could do harm
unseen_waits    decides whether other code may wait for the GPU
guard_control   starts and stops the guards, and raises their hazards
guards          updates the page guards and checksums after each step of the tracker
in_flight       lists the accesses in flight, and finds those that a wait has ended
pages           selects the bytes of an access that can be guarded
checksums       detects a changed source in memory that has no guard
detections      turns faults and changed checksums into hazards
devices         queries the GPU attributes that rule out guards or checksums
fault_handler   builds and calls the C library, which is the next three files
handler.c       sets page protections, and handles the faults
counts.c        derives each page's protection from the readers and writers of its bytes
libc_hooks.c    lets system calls use guarded pages, and keeps the fault handler installed
imports.c       redirects a loaded library's calls, for those hooks and for `cupti`
system_calls    finds the hazard behind an unhooked system call that failed on a guard
excepthooks     prints that hazard in place of the uncaught `OSError`
"""
