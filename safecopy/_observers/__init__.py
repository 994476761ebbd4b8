"""Debug mode: catches the host's accesses from any code, and stale device pointers.

handler.c, native   the fault handler, and building and calling it
libc_hooks.c        lets system calls through the guards, and keeps the handler in place
devices             what the GPUs allow
pages               which bytes of an access can be guarded
counts.c            the protection of each page, from the readers and writers of its bytes
in_flight           which accesses each wait ends
checksums           the fallback for the rest
catches             turns faults and changed checksums into hazards
guards              keeps all those in step with the tracker
system_calls        explains a system call that the hooks missed, and that failed on a guard
excepthooks         shows that in place of the uncaught error
watch               starts it all, and reports what is caught
quarantine          holds freed device addresses back
"""
