"""A typed launch puts each argument where the compiled kernel expects it, or refuses."""

import re
import struct
import subprocess
from contextlib import nullcontext
from importlib import import_module

import numpy as np
import pytest

import safecopy as sc
from safecopy._kernels import modules
from safecopy._ptx.compiler.recipes import Recipe, to_ptx
from safecopy._ptx.syntax import arguments, parser, signatures
from safecopy._session.state import get_backend
from safecopy._typed.launch.binding import ArgumentBinder
from tests.support import refused

ONE = {"grid": 1, "block": 1}
TYPES = {  # each C type, and a dtype for it
    "float2": "f4,f4",
    "cuFloatComplex": "c8",
    "Complex<float>": "c8",
    "Complex<double>": "c16",
    "float3": "f4,f4,f4",
    "float4": "f4,f4,f4,f4",
    "double2": "f8,f8",
    "char3": "i1,i1,i1",
    "__half": "f2",
    "bool": "?",
    "real": "f4",
    "Packed": "i1,f8",
    "Aligned<16>": "V16",
}
UNREADABLE = {"long double": "f8", "Empty": "V1"}  # a kernel cannot echo these types' bytes
OVERALIGNED = {"Aligned<32>": "V32", "Aligned<64>": "V64"}
DTYPES = TYPES | UNREADABLE | OVERALIGNED
NAMES = {c_type: "echo_" + re.sub(r"\W", "", c_type) for c_type in DTYPES}
SOURCE = """
#include <cuComplex.h>
#include <cuda_fp16.h>
typedef float real;
template <class T> struct Complex { T re, im; };
template <int N> struct __align__(N) Aligned { char bytes[N]; };
struct Empty {};
struct __attribute__((packed)) Packed { char c; double d; };
extern "C" __global__ void fill(char c, float2 v, int first, int *out) { out[first] = 1; }
extern "C" __global__ void far(char c, Aligned<32> v, int *out) { *out = 1; }
""" + "".join(
    f'extern "C" __global__ void {name}(char c, {c_type} v, char *out)'
    " { *out = ((char *) &v)[0]; out[1] = ((char *) &v)[sizeof v - 1]; }\n"
    for c_type, name in NAMES.items()
)
PAIR = np.array((1, 2), "f4,f4")[()]


def value_of(c_type):
    dtype = np.dtype(DTYPES[c_type])
    return np.frombuffer(bytes(range(1, dtype.itemsize + 1)), dtype)[0]


def compiled(name, stand_in=None):
    return sc.Kernel(SOURCE, name, options=["-w"], stand_in=stand_in)


def echo(c, v, out):
    out[:] = v.tobytes()[0], v.tobytes()[-1]


def cubin_layouts(folder, architecture):
    """Return each kernel's parameter layout, read from the cubin's `.nv.info.*` sections."""
    (folder / "k.cu").write_text(SOURCE)
    subprocess.run(["nvcc", "-w", "--cubin", "-arch", architecture, "k.cu"], cwd=folder, check=True)
    image, layouts = (folder / "k.cubin").read_bytes(), {}
    table, count, names = struct.unpack_from("<40xQ12xHH", image)
    sections = [struct.unpack_from("<I20xQQ", image, table + 64 * each) for each in range(count)]
    for name, at, size in sections:
        title = image[sections[names][1] + name :].partition(b"\0")[0].decode()
        fields, end = {}, at + size
        while title.startswith(".nv.info.") and at < end:
            form, attribute, length = struct.unpack_from("<BBH", image, at)
            if attribute == 0x17:
                position, offset, flags = struct.unpack_from("<HHI", image, at + 8)
                fields[position] = range(offset, offset + (flags >> 18))
            at += 4 + (length if form == 4 else 0)
        layouts[title.removeprefix(".nv.info.")] = tuple(fields[each] for each in sorted(fields))
    return layouts


@pytest.fixture(scope="module")
def machine_code(tmp_path_factory):
    return cubin_layouts(tmp_path_factory.mktemp("cubin"), "sm_90")


@pytest.mark.nvcc
@pytest.mark.parametrize("c_type", TYPES | OVERALIGNED)
@pytest.mark.parametrize("is_replayed", [False, True])
def test_the_kernel_receives_the_value(c_type, is_replayed):
    kernel, value = compiled(NAMES[c_type], stand_in=echo), value_of(c_type)
    out = sc.DeviceBuffer.zeros(2, np.int8)
    with sc.Graph.capture() if is_replayed else nullcontext() as graph:
        kernel(9, value, out, stream=graph and graph.stream, **ONE)
    if is_replayed:
        graph.replay().wait()
    assert out.to_array().tolist() == [1, value.nbytes]


@pytest.mark.nvcc
@pytest.mark.parametrize("c_type", TYPES | UNREADABLE)
def test_the_driver_is_given_what_the_machine_code_expects(c_type, machine_code, monkeypatch):
    kernel, out = compiled(NAMES[c_type]), sc.DeviceBuffer.zeros(2, np.int8)
    calls, values = [], [np.int8(9), value_of(c_type), np.uintp(out.address)]
    monkeypatch.setitem(
        get_backend().unhooked, "Function._launch_kernel", lambda *c: calls.append(c)
    )
    for each in kernel, sc.Kernel(kernel.inner):
        each(*values[:2], out, **ONE)
        packed, layout = calls.pop()[3], machine_code[NAMES[c_type]]
        assert [packed[f.start : f.stop] for f in layout] == [v.tobytes() for v in values]
        assert len(packed) == layout[-1].stop


@pytest.mark.parametrize(
    ("c_type", "value", "expected"),
    [
        ("char", -128, "80"),
        ("unsigned short", True, "0001"),
        ("int", np.uint32(2**32 - 1), "ffffffff"),
        ("long long", -(2**63), "8000000000000000"),
        ("size_t", 2**64 - 1, "ffffffffffffffff"),
        ("bool", 2, "01"),
        ("float", -0.0, "80000000"),
        ("float", 3, "40400000"),
        ("float", np.uint32(0x7F800123).view(np.float32), "7f800123"),
        ("double", np.uint64(0xFFF8000000000123).view(np.float64).item(), "fff8000000000123"),
        ("half", np.uint16(0x7C01).view(np.float16), "7c01"),
        ("float2", np.complex64(complex(-0.0, 1)), "3f80000080000000"),
    ],
)
def test_a_value_keeps_its_exact_bits(c_type, value, expected):
    expected = bytes.fromhex(expected)[::-1]
    parameters = signatures.parameters(f"__global__ void k(char c, {c_type} v) {{}}", "k")
    binder = ArgumentBinder("k", parameters, arguments.lay_out([(1, 1), (len(expected),) * 2]))
    values = binder.bind((9, value), {})
    packed = binder.packer_for((9, value), values, is_simulated=False).pack(values)
    assert packed == b"\x09".ljust(len(expected), b"\0") + expected
    assert binder.as_scalars((9, value), values)[1].tobytes() == expected


@pytest.mark.nvcc
def test_a_layout_that_is_called_portable_is_that_of_the_machine_code(machine_code, tmp_path):
    ptx = parser.PtxModule(to_ptx(Recipe(SOURCE, ("-arch", "sm_90"))))
    older = cubin_layouts(tmp_path, "sm_80")
    for c_type, name in NAMES.items():
        parameters = arguments.parameters_in(ptx, name)
        is_right = arguments.ptx_layout(parameters) == machine_code[name] == older[name]
        assert arguments.is_portable(parameters) == is_right == (c_type not in OVERALIGNED)


@pytest.mark.nvcc
def test_the_footprint_comes_from_the_same_layout(stream):
    fill = compiled("fill", stand_in=lambda *_: None)
    out = sc.DeviceBuffer.zeros(8, np.int32)
    fill(0, PAIR, 5, out, stream=stream, **ONE)
    out[:5].to_array(sc.Stream())
    with refused(sc.ReadAfterWriteError, "writes bytes 20-24"):
        out.to_array(sc.Stream())


@pytest.mark.nvcc
def test_a_race_is_not_lost_where_the_offsets_are_not_those_of_the_ptx(machine_code, stream):
    far, out = compiled("far", stand_in=lambda *_: None), sc.DeviceBuffer.zeros(1, "i4")
    if get_backend().simulated:
        far._launcher.binder = ArgumentBinder("far", None, machine_code["far"])
    far(np.int8(0), value_of("Aligned<32>"), out, stream=stream, **ONE)
    if modules.kernel_info_of(far.inner).offsets == (0, 32, 64):
        pytest.skip("on this GPU the offsets are those of the PTX")
    with pytest.warns(sc.HazardWarning, match="aligned to over 16 bytes"):
        out.to_array(sc.Stream())


@pytest.mark.nvcc
@pytest.mark.parametrize("is_adopted", [False, True])
@pytest.mark.parametrize(
    ("c_type", "given", "error", "match"),
    [
        ("real", "np.float64(1), out", sc.DtypeError, "size 4, but was given float64, of size 8"),
        ("float4", "PAIR, out", sc.DtypeError, "has size 16, .* of size 8"),
        ("double2", "np.zeros((), 'f8,i4')[()], out", sc.DtypeError, "of size 12.*align=True"),
        ("Empty", "np.zeros((), [])[()], out", sc.DtypeError, "has size 1, .* of size 0"),
        ("float2", "np.zeros((), '>f4,>f4')[()], out", sc.DtypeError, "native byte order"),
        ("real", "out, out", sc.ArgumentError, "takes a value, not a buffer"),
        ("real", "np.float32(1)", sc.ArgumentError, "takes 3 arguments, not 2"),
        ("real", "np.float32(1), out, out", sc.ArgumentError, "takes 3 arguments, not 4"),
    ],
)
def test_a_wrong_size_or_count_queues_nothing(c_type, given, error, match, is_adopted):
    kernel = compiled(NAMES[c_type], stand_in=echo)
    kernel = sc.Kernel(kernel.inner, stand_in=echo) if is_adopted else kernel
    out = sc.DeviceBuffer.zeros(2, np.int8)
    with refused(error, match):
        kernel(np.int8(9), *eval(f"[{given}]"), **ONE)
    assert not out.to_array(sc.Stream(blocking=False)).any()


@pytest.mark.nvcc
def test_the_compiled_layout_overrides_the_types_in_the_source():
    source = "__global__ void k(half x, double *out) { *out = x; }"
    kernel = sc.Kernel(source, "k", options=["-Dhalf=double"], stand_in=lambda x, out: out.fill(x))
    out = sc.DeviceBox.from_value(0.0)
    with refused(sc.DtypeError, "`x`.* has size 8"):
        kernel(np.float16(3), out, **ONE)
    kernel(np.float64(3), out, **ONE)
    assert out.get() == 3


@pytest.mark.parametrize(
    ("dtypes", "offsets"),
    [
        (["i1", "f8", "f2", "u8"], (0, 8, 16, 24)),
        (["u8", "c8", "f4,f4,f4", "i1,i1,i1"], (0, 8, 16, 28)),
        (["u8", "u8", "c16"], (0, 8, 16)),
        (["f4", "c8"], None),
        (["u8", "c16"], None),
        (["i1", "f4,f4,f4"], None),
        (["V32"], None),
    ],
)
def test_with_no_layout_a_gpu_is_given_only_offsets_that_are_certain(dtypes, offsets):
    binder, values = ArgumentBinder("k", None, None), [np.zeros((), each)[()] for each in dtypes]
    if offsets:
        assert binder.packer_for((), values, is_simulated=False).offsets == offsets
    else:
        with refused(sc.ArgumentError, f"offset of parameter {len(dtypes) - 1} of k depends"):
            binder.packer_for((), values, is_simulated=False)


@pytest.mark.sim
def test_a_stand_in_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    out = sc.DeviceBuffer.zeros(2, np.int8)
    sc.Kernel(SOURCE, NAMES["float2"], stand_in=echo)(9, value_of("float2"), out, **ONE)
    assert out.to_array().tolist() == [1, 8]


@pytest.mark.gpu
@pytest.mark.nvcc
def test_the_driver_gives_the_layout_of_a_bare_cubin(driver, monkeypatch):
    if driver.get_driver_version() < 12_040:
        pytest.skip("needs a driver for CUDA 12.4")
    source = SOURCE + 'extern "C" __global__ void nothing() {}'
    cubin = import_module("pycuda.compiler").compile(source, options=["-w"], no_extern_c=True)
    module, out = driver.module_from_buffer(cubin), sc.DeviceBuffer.zeros(2, np.int8)
    monkeypatch.setenv("PATH", "")
    for c_type in TYPES | OVERALIGNED:
        kernel, value = sc.Kernel(module.get_function(NAMES[c_type])), value_of(c_type)
        with refused(sc.DtypeError, "has size"):
            kernel(np.int16(9), value, out, **ONE)
        kernel(np.int8(9), value, out, **ONE)
        assert out.to_array().tolist() == [1, value.nbytes], c_type
    with refused(sc.ArgumentError, "takes 0 arguments, not 1"):
        sc.Kernel(module.get_function("nothing"))(out, **ONE)
