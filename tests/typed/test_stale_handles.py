"""Every use of every object raises after its context is detached or reset."""

import pytest

from tests.support import python

PROGRAM = """
import asyncio, gc, sys
import numpy as np, safecopy as sc
from safecopy._session.state import get_backend

how, loaded = sys.argv[1], get_backend()
if how != "reset":
    loaded.driver.init()
    context = loaded.driver.Device(0).make_context()

stream, event, shared, pool = sc.Stream(), sc.Event(), sc.Event(shared=True), sc.HostPool()
device, host = sc.DeviceBuffer.zeros(4, int), sc.HostBuffer.zeros(4, int)
managed, image = sc.ManagedBuffer.zeros(4, int), sc.PitchedBuffer.zeros((2, 2), int)
pooled, registered = pool.take(4, int), sc.HostBuffer.register(np.zeros(4, int))
kernel = sc.Kernel("__global__ void k() {}", "k", stand_in=lambda: None)
foreign, default = sc.ForeignStream(stream.handle), sc.Stream.default()
with sc.Graph.capture() as graph:
    device.copy_to_async(host, graph.stream)
pending = graph.replay(stream)

if how == "detach":
    context.detach()
elif loaded.simulated:
    loaded.driver.Context.get_current()._cu_context.destroy()
else:
    from cuda.bindings import driver
    (status,) = driver.cuDevicePrimaryCtxReset(0)
    assert not int(status)

async def wait():
    await pending

USES = '''
    stream.synchronize() stream.done() stream.record() stream.handle stream.inner
    stream.wait_for(event) stream.synchronize(sc.Notified()) stream.synchronize_async()
    default.synchronize() event.record() event.done() event.synchronize() event.inner
    event.milliseconds_since(event) shared.handle shared.ipc_handle() shared.record() pending.wait()
    pending.done() pending.add_done_callback(print) asyncio.run(wait()) device.to_array()
    device.fill(0) device.free() device.address device.__cuda_array_interface__
    device.submit_download() host[0] host.array np.sum(host) host.free() managed[0] image.to_array()
    pooled[0] pooled.free() registered.free() pool.take(1,int) kernel(grid=1,block=1) graph.replay()
    foreign.synchronize() foreign.wait_for(stream) sc.Graph.capture(stream)
'''.split()
MIXED = '''
    fresh.fill(0,stream) fresh.copy_to(host) fresh.copy_from_async(device)
    sc.Stream().wait_for(stream) sc.Stream().wait_for(pending) sc.Event().record(stream)
    graph.replay(sc.Stream())
'''.split()

def try_all(uses):
    for use in uses:
        try:
            eval(use)
            print("accepted", use)
        except sc.StaleHandleError:
            pass

try_all(USES)
fresh = sc.DeviceBuffer.from_array([1, 2, 3, 4])
try_all(USES + MIXED)
del stream, event, shared, pool, device, host, managed, image, pooled, registered
del kernel, foreign, graph, pending
gc.collect()
print(fresh.to_array())
"""


@pytest.mark.parametrize("how", ["detach", "reset"])
def test_each_use_raises_and_a_new_context_works(how):
    done = python("-X", "faulthandler", "-c", PROGRAM, how)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[1 2 3 4]\n", "")
