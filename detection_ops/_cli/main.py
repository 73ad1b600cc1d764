"""The command line: `python -m detection_ops <command>`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from detection_ops._cli.output import escape_what_cannot_be_encoded


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m detection_ops")
    # torch.distributed.launch puts this before `run`. The script gets its rank from LOCAL_RANK.
    parser.add_argument("--local-rank", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    summary = "find the objects in a photograph that look like one example"
    _configure_demo(commands.add_parser("demo", help=summary, description=summary))
    summary = "check the build against this machine, and say how to fix what is wrong"
    commands.add_parser("doctor", help=summary, description=summary).set_defaults(run=_run_doctor)
    summary = "run a detection framework's script, with our ops in place of its compiled extension"
    _configure_run(commands.add_parser("run", help=summary, description=summary))
    summary = "print the folder of the CMake config, for a C++ project's detection_ops_DIR"
    commands.add_parser("cmake-dir", help=summary, description=summary).set_defaults(run=_cmake_dir)
    args = parser.parse_args(argv)
    return args.run(args)


def _configure_demo(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_demo)
    parser.add_argument(
        "--image", type=Path, help="a JPEG, PNG or TIFF (default: scikit-image's coins)"
    )
    parser.add_argument(
        "--example",
        nargs=4,
        type=float,
        metavar=("X1", "Y1", "X2", "Y2"),
        help="a box around one object and a little background, in pixels from the top left",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=0.6,
        help="the correlation with the example that a match must pass (default: %(default)s)",
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda where it works")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("demo.png"),
        help="the picture to save (default: %(default)s)",
    )


def _run_demo(args: argparse.Namespace) -> int:
    try:
        from detection_ops._cli import demo as _demo
    except ModuleNotFoundError as error:
        if error.name not in ("numpy", "PIL"):
            raise
        return _fail("the demo needs more packages: pip install numpy pillow scikit-image")
    escape_what_cannot_be_encoded()
    try:
        _demo.run(args.image, args.example, args.threshold, args.device, args.output)
    except _demo.DemoError as error:
        return _fail(str(error))
    return 0


def _run_doctor(_: argparse.Namespace) -> int:
    from detection_ops._cli import doctor as _doctor

    return _doctor.run()


def _configure_run(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_script)
    parser.usage = "%(prog)s [-h] [--package NAME] [-m] SCRIPT [ARGS ...]"
    parser.add_argument(
        "--package",
        metavar="NAME",
        action="append",
        dest="packages",
        help="mmcv (for MMDetection and MMRotate), detectron2, groundingdino,"
        " MultiScaleDeformableAttention, or the package of a fork of maskrcnn-benchmark;"
        " may be repeated (default: maskrcnn_benchmark)",
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT names a module, as in python -m"
    )
    parser.add_argument(
        "command_line",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT [ARGS ...]",
        help="the script, and its own arguments",
    )


def _run_script(args: argparse.Namespace) -> int:
    from detection_ops.legacy import _run

    try:
        _run.run(args.packages or ["maskrcnn_benchmark"], args.command_line, args.is_module)
    except _run.LaunchError as error:
        return _fail(str(error))
    return 0


def _cmake_dir(_: argparse.Namespace) -> int:
    print((Path(__file__).parents[1] / "cmake").as_posix())
    return 0


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 2
