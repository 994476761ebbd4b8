"""Keeps 64 downloads in flight over 4 streams, without blocking the event loop."""

import asyncio
import sys

import numpy as np

import safecopy as sc


async def last_pixel(frame, pool, stream):
    with await pool.take_async(frame.shape, frame.dtype) as pixels:
        return int((await frame.copy_to_async(pixels, stream))[-1])


async def main(size):
    video = sc.DeviceBuffer.from_array(np.ones((1024, size), np.uint8))
    pool, streams = sc.HostPool(max_buffers=64), [sc.Stream(blocking=False) for _ in range(4)]
    tasks = (last_pixel(video[i], pool, streams[i % 4]) for i in range(len(video)))
    total = sum(await asyncio.gather(*tasks))
    print(f"{total} frames through {pool.statistics().allocations} buffers")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1 << 16))
