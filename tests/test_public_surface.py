"""The public names."""

import safecopy as sc


def test_the_public_names():
    errors = {name for name in sc.__all__ if name.endswith(("Error", "Warning"))}
    assert all(
        issubclass(getattr(sc, name), sc.SafecopyError) for name in errors - {"HazardWarning"}
    )
    others = """
        Buffer Device DeviceBox DeviceBuffer DeviceSlice Event HostBuffer Kernel MemoryInfo Pending
        Report Stream configure Blocking ForeignStream Graph HostPool ManagedBuffer Notified
        PitchedBuffer Polled PoolStatistics Request Strategy Work
        declare_access declare_kernel declare_wait install summary synchronize unchecked uninstall
    """
    assert set(sc.__all__) - errors == set(others.split())
    assert all(getattr(sc, name).__doc__ for name in sc.__all__)
