"""Print the lowest version that pyproject.toml allows of each library that users install."""

import re
from pathlib import Path

import tomllib

_NOT_FOR_USERS = ("test", "bench", "examples", "lint", "wheels")
_TESTED_APART = ("ray",)

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
    requirements = project["dependencies"]
    for extra, own in project["optional-dependencies"].items():
        requirements += [] if extra in _NOT_FOR_USERS + _TESTED_APART else own
    print("\n".join(re.sub(">=", "==", requirement, count=1) for requirement in requirements))
