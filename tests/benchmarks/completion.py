"""What each way of waiting adds to a plain synchronize, and what a graph saves the host."""

import asyncio
import statistics
import time

import numpy as np

import safecopy as sc
from safecopy.runtime import backend

ROUNDS, COPIES = 300, 100


async def median_times(ways, after=lambda: None):
    """In microseconds. The ways take turns, since the link's speed drifts."""
    times = {name: [] for name in ways}
    for name in list(ways) * ROUNDS:
        start = time.perf_counter()
        if (awaitable := ways[name]()) is not None:
            await awaitable
        times[name].append(time.perf_counter() - start)
        after()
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


async def graphs(kind):
    stream = sc.Stream(blocking=False)
    pairs = [
        (sc.DeviceBuffer.empty(256, np.float32), kind.zeros(256, np.float32)) for _ in range(COPIES)
    ]

    def one_by_one():
        for device, host in pairs:
            device.copy_from_async(host, stream)

    def replay():
        graph.replay(stream)

    def launch():
        backend.get().extras.launch_graph(graph._replayable[0].inner, stream._handle)

    start = time.perf_counter()
    one_by_one()
    first = (time.perf_counter() - start) * 1e6
    stream.synchronize()
    with sc.Graph.capture(stream) as graph:
        one_by_one()
    ways = {"queued": one_by_one, "replayed": replay, "the driver's part": launch}
    queued, replayed, launched = (await median_times(ways, stream.synchronize)).values()
    print(
        f"{COPIES} copies of 1 KiB from a {kind.__name__}, host µs: one by one {queued:.0f} "
        f"({first:.0f} the first time), replayed {replayed:.0f} "
        f"({launched:.0f} of it in the driver), ratio {replayed / queued:.3f}"
    )


async def main():
    print(sc.Device.current().name)
    for size in (4 << 10, 16 << 20, 256 << 20):
        await latencies(size)
    for kind in (sc.HostBuffer, sc.DeviceBuffer):
        await graphs(kind)


if __name__ == "__main__":
    asyncio.run(main())
