"""`python -m detection_ops demo`."""

import subprocess
import sys

import pytest
import torch

from detection_ops.__main__ import main
from tests.support.processes import TIMEOUT

pytest.importorskip("PIL")
pytest.importorskip("skimage")

import numpy as np
from PIL import ExifTags, Image
from skimage import data

from detection_ops._cli import demo as _demo

EXAMPLE = (15, 25, 75, 83)
# fmt: off
COIN_CENTRES = torch.tensor([
    (45, 54), (100, 56), (155, 51), (215, 51), (276, 52), (335, 44),
    (45, 124), (102, 125), (154, 127), (205, 124), (271, 119), (336, 125),
    (44, 197), (102, 196), (154, 198), (212, 194), (274, 194), (347, 186),
    (46, 260), (114, 266), (172, 261), (244, 264), (301, 263), (358, 268),
])
# fmt: on


def assert_one_box_each(boxes, centres, tolerance):
    found = (boxes[:, :2] + boxes[:, 2:]).cpu() / 2
    assert len(found) == len(centres)
    distance = (found[:, None] - centres).abs().amax(2)
    assert distance.amin(0).max() < tolerance


def demo(tmp_path, *options):
    return main(["demo", "--output", str(tmp_path / "out.png"), *map(str, options)])


@pytest.fixture
def coins():
    return torch.from_numpy(data.coins()).float()


def test_the_default_run_finds_24_coins_and_draws_them(tmp_path, device):
    command = [sys.executable, "-m", "detection_ops", "demo", "--device", device]
    output = subprocess.check_output(
        [*command, "--output", tmp_path / "out.png"], text=True, timeout=TIMEOUT
    )
    assert output.startswith("Found 24 objects")
    assert f"on {device}" in output
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.size == (384, 303)
        assert (np.array(picture) == (0, 255, 0)).all(2).any()


@pytest.mark.parametrize("threshold", [0.45, 0.75])
def test_each_coin_gets_one_box_over_a_wide_range_of_thresholds(coins, device, threshold):
    matches = _demo.find_similar(coins.to(device), EXAMPLE, threshold)
    assert_one_box_each(matches.boxes, COIN_CENTRES, tolerance=5)


def test_windows_follow_a_large_and_oblong_example(coins, device):
    stretched = coins.repeat_interleave(2, 0).repeat_interleave(7, 1).to(device)
    matches = _demo.find_similar(stretched, (15 * 7, 25 * 2, 75 * 7, 83 * 2), 0.6)
    assert_one_box_each(matches.boxes.cpu() / torch.tensor([7, 2, 7, 2]), COIN_CENTRES, tolerance=5)


def test_a_coarse_grid_is_refined(coins, device, monkeypatch):
    monkeypatch.setattr(_demo, "_MAX_WINDOWS", 4000)
    monkeypatch.setattr(_demo, "_MAX_CANDIDATES", 300)
    matches = _demo.find_similar(coins.to(device), EXAMPLE, 0.75)
    assert matches.windows < 15_000
    assert_one_box_each(matches.boxes, COIN_CENTRES, tolerance=5)


def save_sideways(image, path, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be shown turned clockwise
    image.rotate(90, expand=True).save(path, exif=exif, **options)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.jpg", lambda image, path: image.save(path)),
        ("rgb.png", lambda image, path: image.convert("RGB").save(path)),
        ("rgba.png", lambda image, path: image.convert("RGBA").save(path)),
        ("cmyk.jpg", lambda image, path: image.convert("CMYK").save(path)),
        ("palette.png", lambda image, path: image.convert("RGB").quantize(64).save(path)),
        ("16.png", lambda image, path: Image.fromarray(np.uint16(image) * 257).save(path)),
        ("sideways.jpg", save_sideways),
        ("sideways.tif", save_sideways),
    ],
)
def test_image_formats(tmp_path, capsys, name, save):
    save(Image.fromarray(data.coins()[:90, :190]), tmp_path / name)
    assert demo(tmp_path, "--image", tmp_path / name, "--example", *EXAMPLE) == 0
    assert capsys.readouterr().out.startswith("Found 3 objects")


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "CMYK", "I;16"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_sideways_tiff_is_read_as_the_upright_one(tmp_path, mode, compression):
    image = Image.fromarray(data.coins()[:90, :190]).convert(mode)
    save_sideways(image, tmp_path / "in.tif", compression=compression)
    assert np.array_equal(_demo._open(tmp_path / "in.tif"), image)


@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_missing_data_in_a_float_tiff_is_dark(tmp_path, capsys, missing):
    values = np.float32(data.coins()[:90, :190])
    values[-1, -1] = missing
    Image.fromarray(values).save(tmp_path / "in.tif")
    assert demo(tmp_path, "--image", tmp_path / "in.tif", "--example", *EXAMPLE) == 0
    assert capsys.readouterr().out.startswith("Found 3 objects")
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.getpixel((189, 89)) == (0, 0, 0) != picture.getpixel((45, 54))


def test_transparent_pixels_hide_what_is_under_them(tmp_path, capsys):
    image = Image.fromarray(data.coins()[:90, :190]).convert("RGBA")
    alpha = np.full((90, 190), 255, dtype=np.uint8)
    alpha[:, 126:] = 0
    image.putalpha(Image.fromarray(alpha))
    image.save(tmp_path / "in.png")
    assert demo(tmp_path, "--image", tmp_path / "in.png", "--example", *EXAMPLE) == 0
    assert capsys.readouterr().out.startswith("Found 2 objects")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--image flat.png", "--image needs --example"),
        ("--image absent.png --example 0 0 9 9", "cannot read absent.png: No such file"),
        ("--image text.png --example 0 0 9 9", "cannot read text.png: expected a JPEG, PNG"),
        ("--image cut.png --example 0 0 9 9", "cannot read cut.png"),
        ("--image flat.png --example 0 0 9 9", "--example is flat"),
        ("--example 350 25 400 83", "outside the image, which is 384 wide, 303 high"),
        ("--example 75 25 15 83", "expected the corners"),
        ("--example nan 25 75 83", "expected the corners"),
        ("--example 30 40 32 42", "too small for so large an image"),
        ("--threshold 60", "--threshold must be"),
        ("--output absent/out.png", "cannot write absent/out.png"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    Image.new("L", (40, 40), 77).save("flat.png")
    (tmp_path / "text.png").write_text("not a picture")
    (tmp_path / "cut.png").write_bytes((tmp_path / "flat.png").read_bytes()[:50])
    assert demo(tmp_path, *options.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_rocm_is_said_to_have_no_kernels(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "hip", "7.1.25424")
    assert demo(tmp_path, "--device", "cuda") == 2
    assert "no ROCm kernels" in capsys.readouterr().err


@pytest.mark.parametrize(("module", "package"), [("PIL", "pillow"), ("skimage", "scikit-image")])
def test_a_missing_package_is_named(tmp_path, monkeypatch, capsys, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "detection_ops._cli.demo")
    monkeypatch.delattr("detection_ops._cli.demo")
    assert demo(tmp_path) == 2
    assert package in capsys.readouterr().err
