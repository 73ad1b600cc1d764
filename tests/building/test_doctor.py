"""`python -m detection_ops doctor` on sound and damaged builds, and on made-up machines."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import detection_ops
from build_support import report
from detection_ops._cli import doctor as _doctor
from detection_ops._cli.doctor import examples
from detection_ops._cli.doctor.diagnosis import Machine, diagnose
from detection_ops._cli.doctor.record import Record, read_record
from detection_ops._driver import Driver, Gpu
from tests.building.copies import EXTENSION, RECORD, python
from tests.building.hosts import plan_for
from tests.support.operators import (
    OPS,
)
from tests.support.processes import TIMEOUT
from tests.support.stale import expect_of_the_build

BUILT = Record(toolkit=[13, 2], architectures=[80, 90], ptx=[90])
BUILT_WITH_12_6 = replace(BUILT, toolkit=[12, 6])
BLACKWELL = Machine("2.11.0", (12, 8), Driver((12, 8), (Gpu("Made-up GPU", 120),)))
# A driver for CUDA 12.4 with one sm_86 GPU.
FAKE_DRIVER = """
#include <cstring>
extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetName(char* name, int, int) { strcpy(name, "Made-up GPU"); return 0; }
int cuDeviceGetAttribute(int* value, int which, int) { *value = which == 75 ? 8 : 6; return 0; }
}
"""


def doctor(package, **variables):
    result = python(package, "-m", "detection_ops", "doctor", **variables)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stdout


def machine(architecture=90, driver=(13, 2), torch_cuda=(13, 0)):
    gpus = (Gpu("Made-up GPU", architecture),) if architecture else ()
    return Machine("2.11.0", torch_cuda, Driver(driver, gpus) if driver else None)


def test_a_sound_build_passes(package):
    hidden = {} if detection_ops._C.has_cuda else {"CUDA_VISIBLE_DEVICES": ""}
    status, text = doctor(package, **hidden)
    assert status == 0, text
    compiler = read_record(package).compiler
    for fact in (compiler, torch.__version__, detection_ops.simd_path(), "Ops on cpu"):
        assert fact in text
    rows = [line.split() for line in text.splitlines()]
    assert all([*name.split(), "ok"] in rows for name in examples.EXAMPLES)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda package: (package / EXTENSION).unlink(), "is not built"),
        (lambda package: (package / EXTENSION).write_text("junk"), "cannot be loaded"),
        (lambda package: package.with_name("torch.py").write_text("1 / 0"), "PyTorch cannot be"),
        (lambda package: expect_of_the_build(package, "new_op", 1), "older sources: rebuild"),
    ],
    ids=["missing", "damaged", "no PyTorch", "stale"],
)
def test_it_reports_a_build_that_does_not_load(package, damage, problem):
    damage(package)
    status, text = doctor(package)
    assert status == 1
    assert read_record(package).compiler in text
    assert problem in text.partition("PROBLEM: ")[2]


def test_it_prints_a_folder_that_its_output_cannot_encode(package):
    package.with_name("项目").mkdir()
    package = package.rename(package.with_name("项目") / package.name)
    package.with_name("torch.py").write_text("1 / 0")  # which spares the time to import it
    _, text = doctor(package, PYTHONIOENCODING="cp1252")
    assert r"\u9879\u76ee" in text


def test_it_reports_a_simd_path_that_the_cpu_lacks(package):
    status, text = doctor(package, DETECTION_OPS_SIMD="mmx")
    assert status == 1
    assert "PROBLEM: DETECTION_OPS_SIMD must be one of" in text


@pytest.mark.skipif(sys.platform != "linux", reason="makes up libcuda.so.1")
def test_the_doctor_and_the_build_read_the_driver(package):
    command = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", package.parent / "libcuda.so.1"]
    subprocess.run(command, input=FAKE_DRIVER, text=True, check=True, timeout=TIMEOUT)
    variables = {"LD_LIBRARY_PATH": str(package.parent), "FORCE_CUDA": ""}
    (package / EXTENSION).unlink()  # so that no op reaches the made-up GPU
    _, text = doctor(package, **variables)
    assert "supports CUDA 12.4" in text
    assert "Made-up GPU, sm_86" in text

    program = "from build_support.find import inspect_host as i; h = i(); print(h.driver, h.gpus)"
    checkout = report.__file__.rpartition("build_support")[0]
    result = python(package, "-c", program, PYTHONPATH=checkout, **variables)
    assert result.stdout == "(12, 4) (86,)\n", result.stderr


def test_every_op_has_an_example():
    assert {op.name for op in OPS.values()} <= set(examples.EXAMPLES)


@pytest.mark.parametrize("name", examples.EXAMPLES)
def test_the_examples_give_their_answers(name, device):
    assert examples.failure(name, device) is None


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (lambda _: torch.tensor([0, 1, 0]), "gave [0, 1, 0], not [1]"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
    ],
    ids=["wrong", "raises"],
)
def test_a_failing_op_is_a_problem(monkeypatch, capsys, call, shown):
    monkeypatch.setitem(examples.EXAMPLES, "nms", (call, [1]))
    assert _doctor.run() == 1
    text = capsys.readouterr().out
    assert shown in text
    assert "PROBLEM: nms failed on cpu" in text


@pytest.mark.parametrize(
    "sound",
    [machine(), machine(86), machine(driver=(13, 0)), machine(None, None, ())],
    ids=["same GPU", "same family", "older driver of the same major", "no CUDA anywhere"],
)
def test_a_machine_that_suits_the_build_has_no_findings(sound):
    assert list(diagnose(BUILT, sound)) == []


@pytest.mark.parametrize(
    ("record", "running", "is_problem", "words"),
    [
        (BUILT, machine(75), True, "cannot run code built for sm_80, sm_90, PTX 90"),
        (replace(BUILT, architectures=[86]), machine(80), True, "TORCH_CUDA_ARCH_LIST=8.0"),
        (replace(BUILT, ptx=[]), machine(120), True, "Set TORCH_CUDA_ARCH_LIST=12.0"),
        (replace(BUILT_WITH_12_6, ptx=[]), BLACKWELL, True, "newer toolkit (CUDA 12.8 or later)"),
        (BUILT_WITH_12_6, BLACKWELL, False, "newer toolkit (CUDA 12.8 or later)"),
        (BUILT, machine(130), False, "a toolkit new enough for sm_130"),
        (BUILT, machine(70), True, "older than sm_75"),
        (BUILT, machine(120, driver=(13, 0)), True, "the driver compiles PTX up to 13.0"),
        (BUILT, machine(driver=(12, 8), torch_cuda=(12, 8)), True, "too old for this build's"),
        (replace(BUILT, toolkit=[12, 6]), machine(driver=(12, 8)), True, "too old for PyTorch's"),
        (Record(), machine(), True, "this build is CPU only"),
        (Record(), machine(None), False, "this build is CPU only"),
        (BUILT, machine(120), False, "runs from PTX"),
        (BUILT, machine(torch_cuda=(12, 8)), False, "CUDA 13.2 and PyTorch's is CUDA 12"),
        (BUILT, machine(torch_cuda=()), False, "this PyTorch has no CUDA"),
        (BUILT, machine(None), False, "CUDA_VISIBLE_DEVICES"),
        (None, machine(None, None), False, "needs NVIDIA's driver"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mismatch_is_named(record, running, is_problem, words):
    findings = list(diagnose(record, running))
    assert words in findings[0].text
    assert any(finding.is_problem for finding in findings) == is_problem


@pytest.mark.parametrize(
    ("built", "toolkit", "gpu", "runs"),
    [
        (80, (12, 6), 87, False),
        (86, (13, 0), 87, False),
        (80, (13, 2), 87, True),
        (87, (12, 6), 87, True),
        (87, (13, 2), 89, False),
        (100, (12, 9), 101, False),
        (101, (12, 9), 103, False),
        (101, (12, 9), 110, True),
        (100, (13, 2), 107, True),
    ],
    ids=str,
)
def test_jetsons_gpus_stand_apart_from_their_families(built, toolkit, gpu, runs):
    record = Record(toolkit=toolkit, architectures=[built])
    findings = [finding.text for finding in diagnose(record, machine(gpu, torch_cuda=toolkit))]
    assert len(findings) == (0 if runs else 1)
    assert all(f"(sm_{gpu}) cannot run code built for sm_{built}" in text for text in findings)


@pytest.mark.parametrize("record", [None, BUILT], ids=["no record", "another build's record"])
def test_a_cpu_only_extension_beside_a_gpu_is_a_problem(monkeypatch, capsys, record):
    monkeypatch.setattr(detection_ops._C, "has_cuda", False)
    monkeypatch.setattr(_doctor, "read_record", lambda package: record)
    monkeypatch.setattr(_doctor, "_inspect_machine", machine)
    assert _doctor.run() == 1
    assert "PROBLEM: this build is CPU only" in capsys.readouterr().out


@pytest.mark.parametrize("has_cuda", [False, True], ids=["CPU build", "CUDA build"])
def test_rocm_is_said_to_have_no_kernels(monkeypatch, capsys, has_cuda):
    monkeypatch.setattr(detection_ops._C, "has_cuda", has_cuda)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "7.1.25424")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert _doctor.run() == 0
    text = capsys.readouterr().out
    assert "with ROCm (HIP 7.1.25424)" in text
    assert "note: this PyTorch is for ROCm, and detection_ops has no ROCm kernels" in text
    assert "Ops on cuda" not in text


def test_the_record_carries_the_plan_to_the_doctor(tmp_path):
    written = report.record(plan_for(torch_cuda_arch_list="7.5+PTX;9.0"))
    (tmp_path / RECORD).write_text(json.dumps(written))
    record = read_record(tmp_path)
    assert set(written) == {"format", *vars(record)}
    assert (record.toolkit, record.targets()) == ([13, 0], "sm_75, sm_90, PTX 75")


@pytest.mark.parametrize(
    ("text", "record"),
    [('{"format": 2, "torch": "3.0", "new": 1}', Record(torch="3.0")), ("{", None), ("7", None)],
)
def test_records_of_other_releases_and_damaged_ones_are_tolerated(tmp_path, text, record):
    (tmp_path / RECORD).write_text(text)
    assert read_record(tmp_path) == record
