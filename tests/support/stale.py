"""Makes a copy of the package newer than its build."""


def expect_of_the_build(package, name, arguments):
    """As a `git pull` that adds an op or an argument does, which leaves `_C` behind."""
    with (package / "_runtime" / "loader.py").open("a") as loader:
        loader.write(f"ARGUMENT_COUNTS[{name!r}] = {arguments}\n")
