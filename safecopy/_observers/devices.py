"""Queries the GPU attributes that limit the guards. The driver must be initialized first."""

from __future__ import annotations

from functools import cache

from .._session.state import get_backend

# The attributes' values in cuda.h. PyCUDA 2021.1 has no name for the second.
_CONCURRENT_MANAGED_ACCESS = 89
_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES = 100


@cache
def can_read_managed_memory() -> bool:
    """Return whether the host may read managed memory while a kernel runs.

    On a GPU without concurrent managed access, such a read crashes the process.
    """
    return all(_of_every_device(_CONCURRENT_MANAGED_ACCESS))


def uses_host_page_tables() -> bool:
    """Return whether any GPU uses the host's page tables, and so would fault on a page guard."""
    return any(_of_every_device(_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES))


def _of_every_device(number: int) -> list[int]:
    driver = get_backend().driver
    attribute = driver.device_attribute(number)
    return [driver.Device(n).get_attribute(attribute) for n in range(driver.Device.count())]
