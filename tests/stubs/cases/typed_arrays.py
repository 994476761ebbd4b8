"""Views of typed buffers, their dtypes, and the protocols that other libraries ask for."""

import io

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import assert_type

import safecopy as sc

F = np.float32
U8 = np.uint8
host = sc.HostBuffer.zeros((4, 6), F)
device = sc.DeviceBuffer.empty_like(host)

assert_type(device, sc.DeviceBuffer[F])
assert_type(sc.HostBuffer.zeros_like(device[0]), sc.HostBuffer[F])
assert_type(sc.ManagedBuffer.empty_like(np.zeros(3, U8)), sc.ManagedBuffer[U8])
assert_type(sc.PitchedBuffer.zeros_like(host), sc.PitchedBuffer[F])
assert_type(device[1], sc.DeviceSlice[F])
assert_type(device.reshape(-1, 3), sc.DeviceSlice[F])
assert_type(host.reshape((8, 3)), sc.HostBuffer[F])
assert_type(device.view(U8), sc.DeviceSlice[U8])
assert_type(host.view(np.dtype(U8)), sc.HostBuffer[U8])
assert_type(sc.ManagedBuffer.zeros(4, F).view(U8), sc.ManagedBuffer[U8])
assert_type(sc.DeviceBuffer.from_dlpack(device, F, sc.Stream()), sc.DeviceBuffer[F])
device[0].copy_from_async(host[0])
io.BytesIO().readinto(host)
io.BytesIO().write(host)
np.from_dlpack(host)
buffers = {host, device}


def allocate(dtype: DTypeLike) -> list[sc.Buffer[np.generic]]:
    on_host, on_device = sc.HostBuffer.empty(4, dtype), sc.DeviceBuffer.zeros(4, dtype)
    converted, viewed = sc.DeviceBuffer.from_array([1], dtype), device.view(dtype)
    pooled = sc.HostPool().take(4, dtype)
    return [on_host, on_device, converted, viewed, pooled]


def release(buffer: sc.Buffer[np.generic]) -> None:
    buffer.free_when_done()


release(host)
release(device)

device.view(U8).copy_from_async(host)  # error
device[0].copy_to_async(host.view(U8))  # error
wrong: sc.HostBuffer[U8] = sc.HostBuffer.empty_like(device)  # error
wrong_view: sc.DeviceSlice[F] = device.view(U8)  # error
narrowed: sc.Buffer[F] = allocate(F)[0]  # error
device.reshape(2.5)  # error
device.reshape(-1).free()  # error
sc.HostBuffer.empty_like([1, 2])  # error
io.BytesIO().readinto(device)  # error
host.fil(0)  # error
