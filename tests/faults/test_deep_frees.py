"""Objects may be freed from deep inside the freeing of others, where CPython postpones the work."""

from tests.support import PRELUDE, run

CHAINS = """\
import safecopy as sc

class Node:
    def __init__(self, parent, data):
        self.parent, self.data = parent, data

stream, device = sc.Stream(), sc.DeviceBuffer.zeros(16, np.float32)
for make in [
    lambda: cuda.mem_alloc(64),
    lambda: cuda.pagelocked_empty(16, np.float32),
    lambda: cuda.Event().record(s),
    cuda.Stream,
    lambda: sc.DeviceBuffer.empty(16, np.float32),
    lambda: sc.HostBuffer.empty(16, np.float32),
    lambda: device[1:],
    lambda: device.fill_async(1, stream),
    stream.record,
    sc.Stream,
]:
    for _ in range(2):
        node = None
        for _ in range(150):
            node = Node(node, make())
        del node
    sc.synchronize()
print("done")
"""


def test_a_linked_list_of_cuda_objects_is_freed_with_the_heap_intact(tmp_path):
    done = run(tmp_path, PRELUDE + CHAINS, PYTHONMALLOC="debug")
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
