"""A correct, model-written video service on the typed API. `test_planted.py` plants mistakes."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

import safecopy as sc

SIZE = 64
Host = sc.HostBuffer[np.float32]
Device = sc.DeviceBuffer[np.float32]


class Sink(Protocol):
    async def publish(self, number: int, score: float) -> None: ...


class Printer:
    async def publish(self, number: int, score: float) -> None:
        await asyncio.sleep(0)
        print(number, score)


@dataclass
class Slot:
    frame: Host
    scores: Host
    device: Device
    number: int = -1
    downloaded: sc.Pending[Host] | None = None


def new_slot() -> Slot:
    frame = sc.HostBuffer.zeros(SIZE, np.float32)
    return Slot(frame, sc.HostBuffer.zeros_like(frame), sc.DeviceBuffer.zeros_like(frame))


@dataclass
class Service:
    sink: Sink
    progress: Callable[[int], None]
    upload: sc.Stream = field(default_factory=sc.Stream)
    download: sc.Stream = field(default_factory=sc.Stream)
    pool: sc.HostPool = field(default_factory=lambda: sc.HostPool(max_buffers=4))
    running: asyncio.Event = field(default_factory=asyncio.Event)
    free: asyncio.Queue[Slot] = field(default_factory=asyncio.Queue)
    full: asyncio.Queue[Slot | None] = field(default_factory=asyncio.Queue)

    async def load_weights(self, weights: Device) -> None:
        staging = sc.HostBuffer.zeros(SIZE, np.float32)
        for layer in range(3):
            staging.fill(layer)
            loading = weights.copy_from_async(staging, self.upload)
            self.progress(layer)
            await loading
        staging.free()

    async def feed(self, count: int) -> None:
        for number in range(count):
            slot = await self.free.get()
            slot.number = number
            slot.frame[:] = number
            uploaded = slot.device.copy_from_async(slot.frame, self.upload)
            await self.running.wait()
            self.download.wait_for(uploaded)
            slot.downloaded = slot.device.copy_to_async(slot.scores, self.download)
            await self.full.put(slot)
        await self.full.put(None)

    async def drain(self) -> None:
        while (slot := await self.full.get()) is not None:
            assert slot.downloaded
            await slot.downloaded
            await self.sink.publish(slot.number, float(slot.scores.array.max()))
            self.free.put_nowait(slot)

    async def thumbnail(self, device: Device) -> float:
        with await self.pool.take_async(SIZE, np.float32) as pixels:
            copying = device.copy_to_async(pixels, self.download)
            await self.sink.publish(-1, 0.0)
            await copying
            return float(pixels[0])

    async def checksum(self, device: Device, scratch: Host) -> float:
        try:
            return float(np.sum(await device.copy_to_async(scratch, self.download)))
        finally:
            self.download.synchronize()
            scratch.fill(0)

    def health(self, device: Device) -> bool:
        probe = sc.HostBuffer.zeros(SIZE, np.float32)
        try:
            device.copy_to_async(probe, self.download).wait(sc.Polled(timeout=5))
        except sc.WaitTimeoutError:
            probe.free_when_done()
            return False
        probe.free()
        return True

    async def export(self, device: Device, out: Host) -> bytes:
        try:
            await asyncio.wait_for(device.copy_to_async(out, self.download), timeout=5)
        except asyncio.TimeoutError:
            return b""
        return out.array.tobytes()

    async def difference(self, before: Device, after: Device) -> float:
        old, new = sc.HostBuffer.empty_like(before), sc.HostBuffer.empty_like(after)
        first = before.copy_to_async(old, self.download)
        second = after.copy_to_async(new, self.download)
        await asyncio.gather(first, second)
        return float(np.abs(first.wait().array - new.array).max())


async def mirror(device: Device, host: Host, stream: sc.Stream) -> None:
    while True:
        async with stream:
            await device.copy_to_async(host, stream)
        await asyncio.sleep(0.01)


async def main() -> None:
    service = Service(Printer(), print)
    weights = sc.DeviceBuffer.zeros(SIZE, np.float32)
    await service.load_weights(weights)
    for _ in range(2):
        service.free.put_nowait(new_slot())

    shadow = sc.HostBuffer.empty_like(weights)
    mirroring = asyncio.create_task(mirror(weights, shadow, sc.Stream()))
    service.running.set()
    await asyncio.gather(service.feed(5), service.drain())
    mirroring.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await mirroring
    shadow.free()

    left, right = sc.HostBuffer.empty_like(weights), sc.HostBuffer.empty_like(weights)
    print(await asyncio.gather(service.checksum(weights, left), service.export(weights, right)))
    print(await service.thumbnail(weights), service.health(weights))
    print(await service.difference(weights, weights))


if __name__ == "__main__":
    asyncio.run(main())
