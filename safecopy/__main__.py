"""`python -m safecopy`, which is the same as the `safecopy` command."""

import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first on the path. Remove it while safecopy is being
    # imported, so that a file there such as random.py does not replace the standard module.
    has_working_directory = not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated)
    first = [sys.path.pop(0)] if has_working_directory else []
    from ._cli.main import main

    sys.path[:0] = first
    sys.exit(main())
