"""examples/cpp finds what torchvision's own Mask R-CNN and ops do, with no Python."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torchvision

from examples.cpp.export import export
from tests.models.detectors import detect
from tests.models.static import blank, discerning
from tests.support.inputs import seeded

# The example halves an image, as the stock model does, and then pads it.
IMAGE_SIZE, MODEL_SIZE = (96, 144), (48, 96)


@pytest.fixture(scope="module")
def program(pytestconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a build")
    # Outside the checkout, which would hide an installed package.
    ask = [sys.executable, "-m", "detection_ops", "cmake-dir"]
    config = subprocess.check_output(ask, cwd=folder, text=True).strip()
    settings = {
        "detection_ops_DIR": config,
        "CMAKE_PREFIX_PATH": torch.utils.cmake_prefix_path,
        "CMAKE_CXX_FLAGS": "-Wall -Wextra -Werror",
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    source = pytestconfig.rootpath / "examples/cpp"
    subprocess.run(["cmake", "-S", source, "-B", folder, *options], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "detect"


@pytest.fixture(scope="module")
def model():
    """Its classes come in pairs that are nearly alike, so some objects get two labels."""
    made = discerning("mask")
    classifier = made.roi_heads.box_predictor.cls_score.requires_grad_(False)
    classifier.weight[3:], classifier.bias[3:] = 0.9 * classifier.weight[1:3], classifier.bias[1:3]
    return made


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def package(request, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("package") / "model.pt2"
    export(copy.deepcopy(model).to(request.param), *MODEL_SIZE, path)
    return path


def run(*command):
    exactly = os.environ | {"NVIDIA_TF32_OVERRIDE": "0"}
    return subprocess.run(command, env=exactly, capture_output=True, text=True, timeout=240)


def ppm(pixels):
    header = f"P6\n{pixels.shape[2]} {pixels.shape[1]}\n255\n"
    return header.encode() + pixels.permute(1, 2, 0).numpy().tobytes()


def rows_of(result):
    assert result.returncode == 0, result.stderr
    heading, *lines = result.stdout.splitlines()
    assert heading == "label score x1 y1 x2 y2 pixels"
    return torch.tensor([[float(word) for word in line.split()] for line in lines])


def test_it_needs_no_python(program):
    libraries = {line.split()[0] for line in run("ldd", program).stdout.splitlines()}
    assert {"libdetection_ops.so", "libtorch_cpu.so"} <= libraries
    assert not [name for name in libraries if "python" in name]


@pytest.mark.parametrize("seed", range(2))
def test_it_finds_the_stock_models_objects(program, model, package, tmp_path, seed):
    coarse = torch.randint(256, (3, 48, 72), generator=seeded(seed), dtype=torch.uint8)
    pixels = coarse.repeat_interleave(2, 1).repeat_interleave(2, 2)
    photo, strip = tmp_path / "photo.ppm", tmp_path / "crops.ppm"
    photo.write_bytes(ppm(pixels))
    rows = rows_of(run(program, package, photo, strip))

    [found] = detect(model, [pixels / 255])
    kept = torchvision.ops.nms(found["boxes"], found["scores"], 0.7)
    assert 0 < len(kept) < len(found["boxes"])
    boxes, scores, labels, masks = (found[x][kept] for x in ("boxes", "scores", "labels", "masks"))
    assert rows[:, 0].tolist() == labels.tolist()
    torch.testing.assert_close(rows[:, 1], scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(rows[:, 2:6], boxes, atol=2e-3, rtol=0)
    # A pixel within rounding of the threshold may go either way.
    assert (rows[:, 6] >= (masks > 0.5 + 1e-4).sum((1, 2, 3))).all()
    assert (rows[:, 6] <= (masks > 0.5 - 1e-4).sum((1, 2, 3))).all()
    assert rows[:, 6].any()

    crops = torchvision.ops.roi_align(pixels[None].float(), [boxes], 64, aligned=True)
    expected = ppm(torch.cat(crops.unbind(), 2).round().byte())
    assert max(abs(a - b) for a, b in zip(strip.read_bytes(), expected, strict=True)) <= 1


def test_it_finds_nothing_in_a_blank_image(program, model, package, tmp_path):
    photo = tmp_path / "blank.ppm"
    photo.write_bytes(ppm((blank(model, IMAGE_SIZE) * 255).round().byte()))
    assert len(rows_of(run(program, package, photo))) == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"GIF89a", "cannot be read as an 8-bit binary PPM"), (b"P6 4 4 255 abc", "ends early")],
)
def test_a_bad_image_is_an_error_and_no_abort(program, package, tmp_path, content, message):
    photo = tmp_path / "photo.ppm"
    photo.write_bytes(content)
    result = run(program, package, photo)
    assert result.returncode == 1
    assert f"error: {photo} {message}" in result.stderr


def test_a_bad_package_is_an_error_and_no_abort(program):
    result = run(program, __file__, __file__)
    assert result.returncode == 1
    assert "error: " in result.stderr
