"""The typed API: devices, streams, events, buffers, kernels and graphs.

Each method validates its arguments, and passes the work to `_submit` to be checked and queued.

Reading order: `contexts`, `resources`, `devices`, `streams`, `buffers`, `launch`, `graphs`.
"""

from .buffers.base import Buffer
from .buffers.device import DeviceBox, DeviceBuffer, DeviceSlice
from .buffers.device_pools import DevicePool
from .buffers.host import HostBuffer
from .buffers.managed import ManagedBuffer
from .buffers.pitched import PitchedBuffer
from .buffers.pool_blocks import PoolStatistics
from .buffers.pools import HostPool
from .buffers.requests import Request
from .devices import Device, MemoryInfo, synchronize
from .graphs import Graph
from .launch.kernels import Kernel
from .launch.modules import Module
from .launch.signatures import In, InOut, Out
from .streams.foreign import ForeignStream
from .streams.pending import Pending
from .streams.strategies import Blocking, Notified, Polled, Strategy, Work
from .streams.streams import Event, Stream

__all__ = [
    "Blocking",
    "Buffer",
    "Device",
    "DeviceBox",
    "DeviceBuffer",
    "DevicePool",
    "DeviceSlice",
    "Event",
    "ForeignStream",
    "Graph",
    "HostBuffer",
    "HostPool",
    "In",
    "InOut",
    "Kernel",
    "ManagedBuffer",
    "MemoryInfo",
    "Module",
    "Notified",
    "Out",
    "Pending",
    "PitchedBuffer",
    "Polled",
    "PoolStatistics",
    "Request",
    "Strategy",
    "Stream",
    "Work",
    "synchronize",
]
