"""`configure` and `summary`, the public functions that change and describe the session."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from .._errors import ConfigError
from .._reports.text import summarize
from .settings import with_changes
from .state import session


def configure(
    *,
    backend: Literal["auto", "cuda", "sim"] | None = None,
    on_hazard: Literal["raise", "warn"] | None = None,
    debug: bool | None = None,
    allow_incomplete: bool | None = None,
    cupti: bool | None = None,
    libraries: Sequence[str] | None = None,
) -> None:
    """Change safecopy's settings for this process.

    A value given here overrides the environment variable, which overrides `[tool.safecopy]` in
    `pyproject.toml`. An argument that is left as None keeps its current value.

    Args:
        backend: `"cuda"` for the GPU, or `"sim"` for the simulator. `"auto"`, the initial value,
            means the GPU if PyCUDA is installed, and otherwise the simulator. The back end can be
            chosen only until its first use.
        on_hazard: What a definite hazard does. `"raise"`, the initial value, raises a
            `HazardError`. `"warn"` issues a `HazardWarning` once for each pair of lines, and lets
            the call go ahead.
        debug: Whether to use debug mode, which is slower but guards every copy against C code,
            and not only a sample. Initially off.
        allow_incomplete: Whether to accept an incomplete check, such as one that needed `nvcc` and
            did not find it. `safecopy run` and `pytest --safecopy` then keep their usual exit
            status, instead of exiting with 67. Initially off.
        cupti: Whether to see the calls of other CUDA libraries, through CUPTI. Initially on. Turn
            it off to use a profiler, since CUPTI serves only one user at a time.
        libraries: The names of your packages or modules that wrap CUDA calls. A report then shows
            the line that called them, as it does for installed packages. Initially none.

    Raises:
        ConfigError: A value is not valid, or a different back end is already in use. No setting is
            changed.

    Example:
        >>> sc.configure(on_hazard="warn")  # list every race in one run
        >>> try:
        ...     sc.configure(on_hazard="warning")
        ... except sc.ConfigError as error:
        ...     print(error)
        on_hazard has the bad value 'warning'; did you mean 'warn'?
        >>> sc.configure(on_hazard="raise")  # stop at the first definite hazard again
    """
    changes = {
        "backend": backend,
        "on_hazard": on_hazard,
        "debug": debug,
        "allow_incomplete": allow_incomplete,
        "cupti": cupti,
        "libraries": libraries,
    }
    settings = with_changes(session.settings, changes)
    in_use = session.backend_in_use
    if in_use and backend not in (None, "auto", in_use):
        raise ConfigError(f"the back end is already {in_use!r}; choose it before first use")
    session.use(settings)


def summary() -> str:
    """Describe what has been found so far, how much was checked, and what was not checked.

    `safecopy run` prints such a summary when the program ends. Call this function where there is no
    such end, as in a notebook.

    Returns:
        Text to print: a verdict, a line for each distinct hazard with its count, and lines for
        whatever safecopy could not check.

    Example:
        >>> device = sc.DeviceBuffer.zeros(4, np.int32)
        >>> values = device.to_array()
        >>> print(sc.summary())
        safecopy: no hazard in the ... operations checked.
    """
    session.log_detected_hazards()
    return summarize(session.results())
