import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first, where a random.py would be imported by us.
    has_working_directory = not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated)
    first = [sys.path.pop(0)] if has_working_directory else []
    from ._cli.main import main

    sys.path[:0] = first
    sys.exit(main())
