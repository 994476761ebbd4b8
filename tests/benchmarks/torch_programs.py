"""The programs of `programs.py` that PyTorch can express, under the same names."""

import numpy as np
import torch

WINDOW, PERIOD = 1024, 100_003


def pinned(size):
    return torch.zeros(size).pin_memory()


def on_device(size):
    memory = torch.zeros(size, device="cuda")
    torch.cuda.synchronize()
    return memory


def same_upload():
    host, device = pinned(WINDOW), on_device(WINDOW)
    return lambda _: device.copy_(host, non_blocking=True)


def sliding_upload():
    host, mirror = pinned(PERIOD + WINDOW), on_device(PERIOD + WINDOW)

    def step(number):
        at = number * 7 % PERIOD
        mirror[at : at + WINDOW].copy_(host[at : at + WINDOW], non_blocking=True)

    return step


def heat_equation():
    """One elementwise kernel with a new scalar stands for the stencil."""
    fields = on_device(50_000), on_device(50_000)
    return lambda number: torch.add(fields[1 - number % 2], 1e-9 * number, out=fields[number % 2])


def sliding_launch():
    samples = on_device(PERIOD + 2 * WINDOW)

    def step(number):
        start = number * 7 % PERIOD
        samples[start : start + WINDOW + number % 997].clamp_(max=1)

    return step


def serving():
    request = np.ones(1 << 17, np.float32)
    staging, reply, device = pinned(request.size), pinned(WINDOW), on_device(request.size)
    staging_array, reply_array, stream = staging.numpy(), reply.numpy(), torch.cuda.current_stream()

    def step(_):
        staging_array[:] = request
        device.copy_(staging, non_blocking=True).clamp_(max=1)
        reply.copy_(device[:WINDOW], non_blocking=True)
        stream.synchronize()
        reply_array.max()

    return step


def power_iteration():
    diagonal = torch.linspace(1, 2, 50_000, device="cuda")
    vector = diagonal.clone()

    def step(number):
        nonlocal vector
        image = diagonal * vector + vector * (1 / (1 + number))
        vector = image * (1 + torch.dot(image, image).item()) ** -0.5

    return step


def uneven_batches():
    share, streams = 1 << 17, [torch.cuda.Stream() for _ in range(4)]
    host, device = pinned(4 * share), on_device(4 * share)
    array = host.numpy()

    def step(number):
        stream, start = streams[number % 4], number % 4 * share
        part = slice(start, start + 20_000 + number * 7919 % PERIOD)
        batch, mirror = host[part], device[part]
        stream.synchronize()
        array[part].fill(number)
        with torch.cuda.stream(stream):
            mirror.copy_(batch, non_blocking=True).clamp_(max=1)
            batch.copy_(mirror, non_blocking=True)

    return step


def video_frames():
    upload, compute, download = (torch.cuda.Stream() for _ in range(3))
    frames, devices = [pinned(1 << 18) for _ in "ab"], [on_device(1 << 18) for _ in "ab"]
    arrays, arrivals = [each.numpy() for each in frames], [download.record_event() for _ in "ab"]

    def step(number):
        frame, array, device = frames[number % 2], arrays[number % 2], devices[number % 2]
        arrivals[number % 2].synchronize()
        array[:] = array[0] + 1
        with torch.cuda.stream(upload):
            device.copy_(frame, non_blocking=True)
        compute.wait_stream(upload)
        with torch.cuda.stream(compute):
            device.clamp_(max=1)
        download.wait_stream(compute)
        with torch.cuda.stream(download):
            frame.copy_(device, non_blocking=True)
        arrivals[number % 2] = download.record_event()

    return step


def default_stream():
    data, device = torch.ones(4 * WINDOW), on_device(4 * WINDOW)

    def step(number):
        device.copy_(data)
        device[number % WINDOW :][: 3 * WINDOW].clamp_(max=1)
        data.copy_(device)

    return step
