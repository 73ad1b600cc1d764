"""Makes a copy of the package newer than its build."""


def expect_of_the_build(package, name, arguments):
    """As a `git pull` that adds an op or an argument does, which leaves `_C` behind."""
    parameters = ", ".join(f"a{i}" for i in range(arguments))
    with (package / "_ops" / "boxes" / "nms.py").open("a") as source:
        source.write(f"fake_kernel({name!r})(lambda {parameters}: None)\n")
