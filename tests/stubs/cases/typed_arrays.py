"""Views of typed buffers, their dtypes, and the protocols that other libraries ask for."""

import io
import json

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

# An item of a buffer with one dimension is a scalar. With more, it is a row.
vector = sc.HostBuffer.zeros(4, F)
assert_type(vector[0], F)
assert_type(vector[1:][np.int64(0)], F)
assert_type([each for each in vector if each], list[F])
assert_type(sc.ManagedBuffer.empty(4, U8)[0], U8)
assert_type(sc.HostPool().take(4, U8)[0], U8)
assert_type(device.reshape(-1).copy_to_async(vector).wait()[0], F)
host[0][1], vector.reshape(2, 2)[0][1]
vector[0].copy_from_async(device)  # error
host[0, 1], host[:, None], host[...], host[host > 0], host[[0, 1]], host[range(2)], host[vector]
vector = host
of_any_shape = sc.HostBuffer.empty(json.loads("[2, 2]"), F)
assert_type(of_any_shape, sc.HostBuffer[F])
assert_type(sc.HostBuffer.empty(np.zeros((2, 2)).shape, F), sc.HostBuffer[F])
of_any_shape[0][1]


def first_row(rows: sc.HostBuffer[F], items: sc.HostBuffer[F, int]) -> F:
    device[0].copy_from_async(rows[0])
    for row in rows:
        row.copy_to_async(device[0])
    return items[0]


first_row(vector, vector)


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
