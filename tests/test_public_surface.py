"""The public modules, names, error classes and signatures are those in public_surface.txt.

After a deliberate change, `python -m tests.test_public_surface` writes that file again.
"""

import inspect
import pkgutil
from importlib.metadata import version
from pathlib import Path
from typing import get_origin

import safecopy as sc
from safecopy import sim

PINNED = Path(__file__).with_name("public_surface.txt")
SPECIAL_METHODS = [
    f"__{name}__"
    for name in "call enter exit await len iter getitem setitem array cuda_stream".split()
]


def public_objects():
    for module in sc, sim:
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def members(kind):
    """Those that safecopy defines, in the class or in a base."""
    own_classes = [each for each in kind.__mro__ if each.__module__.startswith("safecopy")]
    for name in sorted({name for each in own_classes for name in vars(each)}):
        if not name.startswith("_") or name in SPECIAL_METHODS:
            yield name, getattr(kind, name)


def parameters(function):
    """Without their annotations, which tests/stubs checks."""
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(signature.replace(parameters=plain, return_annotation=signature.empty))


def public_bases(kind):
    public = {id(each) for _, each in public_objects()}
    for base in kind.__mro__[1:]:
        is_standard = base.__module__ in ("builtins", "concurrent.futures._base")
        if id(base) in public or (is_standard and base not in (object, BaseException, Exception)):
            yield base.__name__


def surface():
    for package in sc, sim:
        modules = (each.name for each in pkgutil.iter_modules(package.__path__))
        # The library of a compiled build has a name that starts with an underscore too.
        yield f"modules of {package.__name__}: {[each for each in modules if each[0] != '_']}"
    for name, thing in public_objects():
        if get_origin(thing):  # a type alias
            yield f"type {name}"
            continue
        if not isinstance(thing, type):
            yield f"{name}{parameters(thing)}"
            continue
        yield f"class {name}({', '.join(public_bases(thing))})"
        if inspect.isfunction(thing.__init__) and not getattr(thing, "_is_protocol", False):
            yield f"    __init__{parameters(thing.__init__)}"
        for member, value in members(thing):
            yield f"    {member}{parameters(value) if callable(value) else ''}"


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_version_is_the_distributions():
    assert sc.__version__ == version("safecopy-cuda")


def test_everything_public_has_a_docstring():
    undocumented = []
    for name, thing in public_objects():
        if not thing.__doc__:
            undocumented.append(name)
        for member, value in members(thing) if isinstance(thing, type) else ():
            is_code = callable(value) or isinstance(value, property)
            if is_code and not member.startswith("_") and not inspect.getdoc(value):
                undocumented.append(f"{name}.{member}")
    assert undocumented == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
