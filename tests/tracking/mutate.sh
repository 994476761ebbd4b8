#!/usr/bin/env bash
# Mutation testing of safecopy/_tracking, on a copy in the given folder. It needs mutmut.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$1"/{safecopy,tests}
cd "$1"
touch safecopy/__init__.py
cp -r "$root/safecopy/_tracking" safecopy
cp -r "$root/tests/tracking" tests
cat >pyproject.toml <<END
[tool.mutmut]
source_paths = ["safecopy"]
pytest_add_cli_args_test_selection = ["tests/tracking"]
pytest_add_cli_args = ["--import-mode=importlib", "--tb=no"]
timeout_multiplier = 2

[tool.pytest.ini_options]
pythonpath = ["."]
END
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
mutmut run --max-children 1 "${@:2}"
mutmut results
