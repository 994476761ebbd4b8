"""Keeps 64 downloads in flight over 4 streams, while a timer task measures the loop's delays."""

import asyncio
import sys
import time

import numpy as np

import safecopy as sc

STREAMS, IN_FLIGHT, FRAMES = 4, 64, 1024


async def fetch(frames, stream, pixels):
    """Download frames into `pixels` and use them, one at a time. 64 of these run at once."""
    total = 0
    for frame in frames:
        await frame.copy_to_async(pixels, stream)
        total += int(pixels[-1])
    return total


async def tick(gaps):
    while True:
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        gaps.append(time.perf_counter() - before)


async def main(size):
    video = sc.DeviceBuffer.empty(FRAMES * size, np.uint8)
    video.fill(1)
    frames = iter(video.chunks(size))
    streams = [sc.Stream(blocking=False) for _ in range(STREAMS)]
    # Page-locking is slow, and would block the event loop, so allocate before the tasks start.
    buffers = [sc.HostBuffer.empty(size, np.uint8) for _ in range(IN_FLIGHT)]

    gaps, start = [], time.perf_counter()
    ticker = asyncio.create_task(tick(gaps))
    tasks = (fetch(frames, streams[index % STREAMS], each) for index, each in enumerate(buffers))
    totals = await asyncio.gather(*tasks)
    ticker.cancel()

    seconds = time.perf_counter() - start
    print(f"{sum(totals)} frames through {len(buffers)} buffers")
    print(f"{len(gaps)} ticks, at {FRAMES * size / seconds / 1e9:.1f} GB/s")
    print(f"between ticks: median {np.median(gaps) * 1e3:.1f} ms, most {max(gaps) * 1e3:.1f} ms")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1 << 16))
