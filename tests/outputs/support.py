"""Runs the commands, and reads their outputs as their consumers do."""

import json
import re
from functools import cache
from pathlib import Path

from jsonschema import Draft4Validator

from tests import fork_server
from tests.support import PRELUDE, _environment

TWO_RACES = (
    PRELUDE
    + """
def read():
    cuda.memcpy_dtoh_async(h, d, s)
    total = int(h[0]) + 1
    s.synchronize()

def write():
    cuda.memcpy_htod_async(d, h, s)
    h[0] = 1
    s.synchronize()

read()
write()
print("the end")
"""
)


def safecopy(folder, *arguments, **environment):
    return fork_server.run_safecopy(arguments, folder, _environment(**environment))


@cache
def _validator():
    schema = json.loads(Path(__file__).with_name("sarif-schema-2.1.0.json").read_bytes())
    checker = Draft4Validator.FORMAT_CHECKER
    checker = type(checker)(["uri", "uri-reference"])  # a KeyError, without rfc3986-validator
    return Draft4Validator(schema, format_checker=checker)


def sarif_run(text):
    """Validate a SARIF log, and return its one run."""
    document = json.loads(text)
    _validator().validate(document)
    (run,) = document["runs"]
    return run


def place(location):
    physical = location["physicalLocation"]
    return physical["artifactLocation"]["uri"], physical.get("region", {}).get("startLine")


def annotations(output):
    """Parse workflow commands by the rules of GitHub's runner: (name, properties, message)."""

    def unescape(text, codes):
        return re.sub(f"%({codes})", lambda match: chr(int(match[1], 16)), text)

    found = []
    for line in re.split("\r\n|\r|\n", output):
        if command := re.fullmatch(r"\s*::(\S+?)(?: (.*?))?::(.*)", line):
            pairs = (each.split("=", 1) for each in (command[2] or "").split(",") if each)
            properties = {key: unescape(value, "0D|0A|25|3A|2C") for key, value in pairs}
            found.append((command[1], properties, unescape(command[3], "0D|0A|25")))
    return found
