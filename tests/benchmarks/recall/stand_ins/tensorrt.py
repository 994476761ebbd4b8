"""Enough of TensorRT for the programs to run on the simulator. The engine computes nothing."""

import contextlib

import numpy as np

TENSORS = {"images": (1, 3, 8, 8), "scores": (1, 10), "boxes": (1, 10, 4)}


class TensorIOMode:
    INPUT, OUTPUT = range(2)


class Logger:
    pass


class ExecutionContext:
    def __getattr__(self, name):
        return lambda *args, **kwargs: True


class Engine(list):
    num_io_tensors = num_bindings = len(TENSORS)
    get_tensor_name = list.__getitem__
    get_tensor_shape = get_binding_shape = TENSORS.get
    create_execution_context = ExecutionContext

    def get_tensor_dtype(self, name):
        return np.float32

    get_binding_dtype = get_tensor_dtype

    def binding_is_input(self, name):
        return name == "images"

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name == "images" else TensorIOMode.OUTPUT


class Runtime(contextlib.nullcontext):
    def __enter__(self):
        return self

    def deserialize_cuda_engine(self, plan):
        return Engine(TENSORS)


nptype = np.dtype


def volume(shape):
    return int(np.prod(shape))
