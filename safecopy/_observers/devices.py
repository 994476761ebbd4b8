"""What the GPUs allow debug mode to do with host memory. The driver has to be initialized."""

from __future__ import annotations

from functools import cache

from .._session.state import get_backend

# By their numbers in cuda.h, since PyCUDA 2021.1 has no name for the second.
_CONCURRENT_MANAGED_ACCESS = 89
_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES = 100


@cache
def can_read_managed_memory() -> bool:
    """Without concurrent access, the host faults if it touches any while a kernel runs."""
    return all(_of_every_device(_CONCURRENT_MANAGED_ACCESS))


def uses_host_page_tables() -> bool:
    """Then a page that is protected from the host is protected from the GPU too."""
    return any(_of_every_device(_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES))


def _of_every_device(number: int) -> list[int]:
    driver = get_backend().driver
    attribute = driver.device_attribute(number)
    return [driver.Device(n).get_attribute(attribute) for n in range(driver.Device.count())]
