"""Runs the interpreter's own `sitecustomize`, if it has one, and then puts the child on standby.

`starters` puts this folder on the PYTHONPATH of each new program, so nothing else belongs in it.
Any interpreter may import this file, so it keeps to what Python 2.7 also accepts.
"""

import os
import sys

if __name__ == "sitecustomize":
    folder = os.path.dirname(os.path.abspath(__file__))
    position = [os.path.abspath(each) for each in sys.path].index(folder)
    sys.path_importer_cache.pop(sys.path.pop(position), None)
    run = os.environ.get("SAFECOPY_RUN")
    this_module = sys.modules.pop(__name__)  # Python 2 clears a module that nothing refers to
    try:
        __import__(__name__)  # if there is no other, `site` ignores the ImportError
    finally:
        if run and sys.version_info[:2] >= (3, 10):
            package = sys.modules["_safecopy_bootstrap"] = type(sys)("_safecopy_bootstrap")
            package.__path__ = [os.path.dirname(folder)]
            __import__("_safecopy_bootstrap.standby").standby.begin(run, position)
        elif run:
            try:  # the same as `starters.count_unfollowed`, which this Python cannot import
                name = str(hash(os.urandom(16))) + ".unfollowed"
                os.mkdir(os.path.join(run.split(":", 2)[2], name))
            except OSError:
                pass
