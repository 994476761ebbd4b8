"""Debug mode: catches the host's accesses from any code, and stale device pointers.

handler.c, native   the fault handler, and building and calling it
pages               which pages can be guarded for some accesses
checksums           the fallback for the rest
guards              keeps both in step with the tracker
watch               starts it all, and reports what is caught
quarantine          holds freed device addresses back
"""
