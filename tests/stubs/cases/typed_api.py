"""The typed API, with no plugin."""

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import safecopy as sc

F = np.float32
stream = sc.Stream()
host = sc.HostBuffer.from_array(np.arange(1024, dtype=np.float32))
device = sc.DeviceBuffer.empty(1024, np.float32)
box = sc.DeviceBox.from_value(np.float32(1))
doubles = sc.HostBuffer.zeros((2, 3), np.dtype(np.float64))
integers = np.zeros(1024, np.int32)
pending = device.copy_to_async(host, stream)

assert_type(host, sc.HostBuffer[F])
assert_type(device, sc.DeviceBuffer[F])
assert_type(sc.HostBuffer.from_array([1, 2], np.int16), sc.HostBuffer[np.int16])
assert_type(pending, sc.Pending[sc.HostBuffer[F]])
assert_type(pending.wait()[2:], sc.HostBuffer[F])
assert_type(device.copy_from_async(host, stream), sc.Pending[sc.DeviceBuffer[F]])
assert_type(host.copy_to_async(device[:2]), sc.Pending[sc.DeviceSlice[F]])
assert_type(device.chunks(2)[0].copy_to_async(box).wait().get(), F)
assert_type(device.to_array(), NDArray[F])
with sc.DeviceBuffer.zeros(4, F) as scratch, sc.HostBuffer.zeros(4, F) as staging:
    assert_type(scratch, sc.DeviceBuffer[F])
    assert_type(staging, sc.HostBuffer[F, int])
pending.wait()[0]
np.sum(host), host * 2
device.copy_from(np.zeros(1024, F))
stream.wait_for(pending)
anything: sc.Buffer[F] = sc.HostBuffer.zeros(4, "f4")
sc.DeviceBuffer.from_array([1.0]), sc.DeviceBox.from_value(1), sc.HostBuffer.empty(1, [("a", F)])

pending[0]  # error
np.sum(pending)  # error
device.copy_from_async(doubles, stream)  # error
device.copy_to_async(doubles, stream)  # error
device.copy_to(integers)  # error
device.copy_from_async(np.zeros(1024, F))  # error
device.copy_from_async(pending)  # error
device.copy_from_async(host, stream.record())  # error
device.copy_to_async(sc.HostBuffer.empty(8, np.int32))  # error
device.copy_from_async(sc.HostBuffer.from_array(integers))  # error
wrong: sc.DeviceBuffer[F] = sc.DeviceBuffer.zeros(8, np.float64)  # error
wrong_box: sc.DeviceBox[F] = sc.DeviceBox.from_value(np.int32(1))  # error
device[0, 1]  # error
device[:2].free()  # error
sc.Streem  # error
