"""Finds a kernel by its name, when the program builds its source in a way that is not followed."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from .kernel_roles import Role, roles_in
from .modules import Project, is_package
from .sources import UnreadableError

_NAMES_A_FILE = re.compile(r"\.(?:cuh?|c|cpp|h)[\"']")


def find(project: Project, path: str, name: str) -> tuple[Role, ...] | None:
    """The kernel's roles, if all of its definitions around the file at `path` agree.

    They are looked for in the strings of that file and of what it imports, and in the CUDA files
    that those name.
    """
    paths = list(project.reach(path))
    in_files = map(project.text, cuda_files(project, paths))
    for texts in (_strings(project, paths, name), in_files):
        found = {roles for text in texts if name in text for roles in roles_in(text, name)}
        if found:
            return found.pop() if len(found) == 1 else None
    return None


def _strings(project: Project, paths: list[str], name: str) -> Iterator[str]:
    for path in paths:
        if "__global__" in (text := project.text(path)) and name in text:
            try:
                nodes: list[ast.AST] = [project.source(path).tree]
            except UnreadableError:
                continue
            while nodes:
                if isinstance(node := nodes.pop(), ast.Constant | ast.JoinedStr):
                    pieces = getattr(node, "values", [node])
                    yield "".join(
                        str(e.value) if isinstance(e, ast.Constant) else "FIELD" for e in pieces
                    )
                else:
                    nodes += ast.iter_child_nodes(node)


def cuda_files(project: Project, paths: list[str]) -> Iterator[str]:
    """The paths of the CUDA files that these Python files name."""
    texts = [project.text(path) for path in paths]
    tops = {os.path.dirname(path) for path in paths if project.has(_NAMES_A_FILE, path)}
    # A package often keeps its kernels in a folder beside its Python.
    tops |= {os.path.dirname(e) for e in tops if is_package(e)}
    for top in tops:
        for file in project.cuda_files_under(top):
            if any(Path(file).stem in text for text in texts):
                yield file
