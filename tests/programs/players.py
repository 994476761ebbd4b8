"""Run the steps of a random program on plain PyCUDA, or on the typed API."""

import numpy as np

import safecopy as sc
from tests.programs.oracle import (
    BLOCKING,
    DEVICE,
    NON_BLOCKING,
    PAGEABLE,
    PINNED,
    SIZE,
    TIMED,
    UNTIMED,
    Oracle,
)


def initial_data():
    return {name: np.array(values, np.uint8) for name, values in Oracle().data.items()}


def poll(is_done):
    while not is_done():
        pass


class Player:
    def __init__(self):
        self.seen = []

    def view(self, part):
        whole = self.host_array(part.buffer)[part.start :]
        if part.rows == 1:
            return whole[: part.width]
        return np.lib.stride_tricks.as_strided(
            whole, (part.rows, part.width), (part.pitch, 1), subok=True
        )

    def read(self, part):
        self.seen.append(self.view(part).flatten().tolist())

    def write(self, part, value):
        self.view(part)[...] = value


class PyCudaPlayer(Player):
    def __init__(self, cuda):
        super().__init__()
        self.cuda, self.buffers = cuda, initial_data()
        for name in DEVICE:
            self.buffers[name] = cuda.to_device(self.buffers[name])
        for name in PINNED:
            values, self.buffers[name] = self.buffers[name], cuda.pagelocked_empty(SIZE, np.uint8)
            self.buffers[name][:] = values
        self.streams = {name: cuda.Stream(name in NON_BLOCKING) for name in BLOCKING + NON_BLOCKING}
        self.events = {name: cuda.Event(2 * (name in UNTIMED)) for name in TIMED + UNTIMED}
        self.synchronize()

    def host_array(self, name):
        return self.buffers[name]

    def operand(self, part):
        if part.buffer not in DEVICE:
            return self.view(part)
        return int(self.buffers[part.buffer]) + part.start

    def copy(self, to, source, stream, is_async):
        stream = self.streams.get(stream)
        if to.rows > 1:
            copy = self.cuda.Memcpy2D()
            for end, part in (("dst", to), ("src", source)):
                kind = "device" if part.buffer in DEVICE else "host"
                getattr(copy, f"set_{end}_{kind}")(self.operand(part))
                setattr(copy, f"{end}_pitch", part.pitch)
            copy.width_in_bytes, copy.height = to.width, to.rows
            copy(stream or False)
            return
        direction = "to".join("d" if part.buffer in DEVICE else "h" for part in (source, to))
        arguments = [self.operand(to), self.operand(source), *[to.width] * (direction == "dtod")]
        self.call(f"memcpy_{direction}", arguments, stream, is_async)

    def memset(self, to, value, stream, is_async):
        stream = self.streams.get(stream)
        if to.rows > 1:
            arguments = [self.operand(to), to.pitch, value, to.width, to.rows]
            self.call("memset_d2d8", arguments, stream, is_async)
        else:
            self.call("memset_d8", [self.operand(to), value, to.width], stream, is_async)

    def call(self, name, arguments, stream, is_async):
        getattr(self.cuda, name + "_async" * is_async)(*arguments, *[stream] * is_async)

    def free(self, name):
        (self.buffers[name] if name in DEVICE else self.buffers[name].base).free()

    def record(self, event, stream):
        self.events[event].record(self.streams.get(stream))

    def wait_for_event(self, stream, event):
        self.streams[stream].wait_for_event(self.events[event])

    def synchronize_stream(self, stream, polling):
        poll(self.streams[stream].is_done) if polling else self.streams[stream].synchronize()

    def synchronize_event(self, event, polling):
        poll(self.events[event].query) if polling else self.events[event].synchronize()

    def synchronize(self):
        self.cuda.Context.synchronize()

    def contents(self, name):
        buffer = self.buffers[name]
        return (
            self.cuda.from_device(buffer, SIZE, np.uint8) if name in DEVICE else buffer
        ).tolist()


class TypedPlayer(Player):
    def __init__(self):
        super().__init__()
        kinds = {
            name: sc.DeviceBuffer if name in DEVICE else sc.HostBuffer for name in DEVICE + PINNED
        }
        self.buffers = initial_data()
        self.buffers |= {name: kind.from_array(self.buffers[name]) for name, kind in kinds.items()}
        self.streams = {
            name: sc.Stream(blocking=name in BLOCKING) for name in BLOCKING + NON_BLOCKING
        }
        self.streams[None] = sc.Stream.default()
        self.events = {name: sc.Event() for name in TIMED}

    def host_array(self, name):
        return self.buffers[name] if name in PAGEABLE else self.buffers[name].array

    def operand(self, part):
        return self.buffers[part.buffer][part.start : part.start + part.width]

    def copy(self, to, source, stream, is_async):
        self.operand(to).copy_from_async(self.operand(source), self.streams[stream])

    def memset(self, to, value, stream, is_async):
        self.operand(to).fill_async(value, self.streams[stream])

    def free(self, name):
        self.buffers[name].free()

    def record(self, event, stream):
        self.events[event].record(self.streams[stream])

    def wait_for_event(self, stream, event):
        self.streams[stream].wait_for(self.events[event])

    def synchronize_stream(self, stream, polling):
        poll(self.streams[stream].done) if polling else self.streams[stream].synchronize()

    def synchronize_event(self, event, polling):
        poll(self.events[event].done) if polling else self.events[event].synchronize()

    def synchronize(self):
        sc.synchronize()

    def contents(self, name):
        buffer = self.buffers[name]
        return (buffer if name in PAGEABLE else buffer.to_array()).tolist()
