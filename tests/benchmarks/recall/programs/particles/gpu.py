import itertools

import pycuda.autoinit
import pycuda.driver as drv

streams = [drv.Stream() for _ in range(3)]
next_stream = itertools.cycle(streams)


def wait_for_all():
    for stream in streams:
        stream.synchronize()
