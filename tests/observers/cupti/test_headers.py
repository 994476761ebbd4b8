"""Compares the table of the driver's functions with the headers in NVIDIA's CUPTI wheels."""

import re
import sys
from pathlib import Path

import pytest

from safecopy._observers.cupti.driver_calls import CALLS, split_name

FOLDERS = {"12": "nvidia/cuda_cupti/include", "13": "nvidia/cu13/include"}
# What the headers may call each of the table's parameters.
FIELDS = {
    "stream": "hStream",
    "event": "hEvent hStart",
    "second_event": "hEnd",
    "context": "ctx",
    "flags": "Flags flags",
    "dst": "dst dstDevice dstHost",
    "src": "src srcDevice srcHost",
    "dst_array": "dstArray",
    "src_array": "srcArray",
    "dst_offset": "dstOffset",
    "src_offset": "srcOffset",
    "size": "ByteCount N Width bytesize size",
    "pitch": "dstPitch",
    "height": "Height",
    "copy_2d": "pCopy",
    "copy_3d": "pCopy",
    "config": "config",
    "function": "f",
    "parameters": "kernelParams",
    "extra": "extra",
    "handle": "p ptr dptr hArray texObject surfObject",
    "new_handle": "pp dptr phEvent pTexObject pSurfObject",
    "new_pitch": "pPitch",
    "resource": "pResDesc",
}
SIZES = {"unsigned char": 1, "unsigned short": 2, "unsigned int": 4, "int": 4, "cuuint32_t": 4}


@pytest.fixture(params=FOLDERS)
def headers(request):
    for folder in (Path(each, FOLDERS[request.param]) for each in sys.path):
        if (folder / "generated_cuda_meta.h").exists():
            return folder
    pytest.skip(f"needs NVIDIA's CUPTI wheel for CUDA {request.param}")


def layouts(headers):
    """Return, for each function, the name of its parameter at each offset."""
    text, found = (headers / "generated_cuda_meta.h").read_text(), {}
    for body, function in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+)_params;", text, re.S):
        offset, found[function] = 0, {}
        for kind, name in re.findall(r"\s*(.*?) ?(\w+);", body):
            size = SIZES.get(kind, 8)
            offset += -offset % size
            found[function][offset] = name
            offset += size
    return found


def test_each_parameter_is_where_the_table_says(headers):
    checked = 0
    for function, fields in layouts(headers).items():
        if call := CALLS.get(split_name(function)[0]):
            checked += 1
            for position, parameter in enumerate(call.parameters):
                assert parameter == "-" or fields[8 * position] in FIELDS[parameter].split(), (
                    function
                )
    assert checked > 100


def test_the_table_has_every_copy_memset_launch_and_wait(headers):
    names = set(re.findall(r"CBID_(cu[A-Z]\w+)", (headers / "cupti_driver_cbid.h").read_text()))
    pattern = (
        r"cu(Memcpy|Memset|Launch.*Kernel(Ex)?$|\w+Synchronize|(Stream|Event)(Query|Wait|Record))"
    )
    names -= {"cuMemcpy_v2"}  # an id with no function
    wanted = {split_name(each)[0] for each in names if re.match(pattern, each)}
    # A name that also has a "_v2" is the form of old toolkits, with 32-bit sizes.
    missing = {each for each in wanted - CALLS.keys() if f"{each}_v2" not in CALLS}
    assert not missing and len(wanted) > 50
