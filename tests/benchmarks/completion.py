"""What each way of waiting adds to a plain synchronize."""

import asyncio
import statistics
import time

import numpy as np

import safecopy as sc

ROUNDS = 300


async def median_times(ways):
    """Return each way's median time in µs. They alternate, because the bus's speed drifts."""
    times = {name: [] for name in ways}
    for name in list(ways) * ROUNDS:
        start = time.perf_counter()
        if (awaitable := ways[name]()) is not None:
            await awaitable
        times[name].append(time.perf_counter() - start)
    return {name: 1e6 * statistics.median(each) for name, each in times.items()}


async def latencies(size):
    stream = sc.Stream(blocking=False)
    device, host = sc.DeviceBuffer.zeros(size, np.uint8), sc.HostBuffer.zeros(size, np.uint8)

    def download():
        return device.copy_to_async(host, stream)

    def discard(_):
        pass

    ways = {
        "stream.synchronize()": lambda: discard((download(), stream.synchronize())),
        "Blocking()": lambda: discard(download().wait(sc.Blocking())),
        "Polled()": lambda: discard(download().wait(sc.Polled())),
        "Notified()": lambda: discard(download().wait(sc.Notified())),
        "await": download,
        "result()": lambda: discard(device.submit_download(stream, into=host).result()),
    }
    times = await median_times(ways)
    plain = times.pop("stream.synchronize()")
    added = ", ".join(f"{name} {each - plain:+.0f}" for name, each in times.items())
    print(f"Download of {size >> 10} KiB, µs: plain {plain:.0f}; {added}")


async def main():
    print(sc.Device.current().name)
    for size in (4 << 10, 16 << 20, 256 << 20):
        await latencies(size)


if __name__ == "__main__":
    asyncio.run(main())
