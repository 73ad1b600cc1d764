"""Prints the requirements of one extra of pyproject.toml, or with "build" those of the build."""

import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:  # a new environment has pip and nothing else
    from pip._vendor import tomli as tomllib


def requirements(name: str) -> list[str]:
    settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
    project = settings["project"]
    lists = {"build": settings["build-system"]["requires"], **project["optional-dependencies"]}
    return [*project["dependencies"], *lists[name]]


if __name__ == "__main__":
    print(*requirements(sys.argv[1]), sep="\n")
