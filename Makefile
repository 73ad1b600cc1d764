# `make demo` and `make test` do all their own set-up, in a virtual environment.
# To use an environment that already has the packages, pass VENV= (empty).

PYTHON ?= python3
VENV ?= .venv
ARGS ?=

python := $(if $(VENV),$(VENV)/bin/python,$(PYTHON))
# The stamps of the named extras of pyproject.toml. Without VENV, nothing is installed.
extras = $(if $(VENV),$(foreach extra,$(1),$(VENV)/.has-$(extra)))

# The environment's programs, such as clang-format, are beside its Python.
scripts = $(dir $(shell command -v $(python)))
actionlint := $(or $(shell command -v actionlint),build/tools/bin/actionlint)

cpp_files = $(shell find csrc detection_ops examples tests -name '*.h' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu')

.PHONY: demo test test-cpp test-platforms benchmark build wheels lint lint-workflows format clean
# Two pips must not write to one environment at once. The build is parallel by itself.
.NOTPARALLEL:

demo: $(call extras,demo) build
	$(python) -m detection_ops demo $(ARGS)

test: $(call extras,test demo benchmark) build
	$(python) -m pytest -n 2 --dist loadgroup $(ARGS)

# Needs CMake. The example is built against an installed copy of the package, as a user's program is.
test-cpp: $(call extras,test) build
	$(python) -m pip install -q --no-deps --no-build-isolation --upgrade --target build/installed .
	PYTHONPATH="$(CURDIR)/build/installed" $(python) -m pytest tests/cpp -o faulthandler_timeout=1200 $(ARGS)

# Needs the system packages of .ci/install-tools.
test-platforms: $(call extras,build test platforms) build/macos-torch
	$(python) -m pytest tests/platforms -n 2 --dist loadgroup -o faulthandler_timeout=1200 $(ARGS)

# The libraries to link against for macOS: those of the oldest PyTorch that is supported.
build/macos-torch: | $(call extras,build)
	$(python) -m pip install -q --no-deps --no-compile --only-binary :all: --upgrade \
	  --platform macosx_14_0_arm64 --python-version 3.12 --target $@.partial torch==2.10.0
	mv $@.partial $@

benchmark: $(call extras,benchmark) build
	$(python) benchmarks/run.py $(ARGS)

build: $(call extras,build)
	$(python) setup.py -q build develop

# Needs micromamba, and installs its own compilers and Pythons into build/wheels.
wheels:
	$(PYTHON) -m build_support.wheels $(ARGS)

lint: $(call extras,build lint demo benchmark)
	$(python) -m ruff check
	$(python) -m ruff format --check
	$(python) -m mypy
	$(scripts)clang-format --dry-run --Werror $(cpp_files)
	$(python) -m build_support.tidy
	printf '%s\n' tests/native/*.cpp | xargs -P 4 -I {} $(scripts)clang-tidy --quiet {} -- -std=c++17 -Icsrc

lint-workflows: $(actionlint)
	$(actionlint) .github/workflows/*.yml

build/tools/bin/actionlint:
	micromamba create -y -q -p "$(CURDIR)/build/tools" --override-channels -c conda-forge actionlint

format: $(call extras,lint)
	$(python) -m ruff format
	$(scripts)clang-format -i $(cpp_files)

clean:
	rm -rf build dist *.egg-info detection_ops/_C.*.so detection_ops/_C.*.json detection_ops/libdetection_ops.*

ifneq ($(VENV),)
$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# Installs the requirements alone: `pip install .[extra]` would build in a second copy of PyTorch.
$(VENV)/.has-%: pyproject.toml | $(VENV)/bin/python
	$(python) -m build_support.requirements $* > $@.txt
	$(python) -m pip install -r $@.txt
	mv $@.txt $@
endif
