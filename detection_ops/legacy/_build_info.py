"""Our build, as the frameworks' `collect_env` asks about theirs."""

from __future__ import annotations

from pathlib import Path

from detection_ops._cli.doctor.record import Record, read_record
from detection_ops._runtime.extension import _C

FOLDER = Path(str(_C.__file__)).parent
_RECORD = read_record(FOLDER) or Record()


def get_compiler_version() -> str:
    return f"detection_ops, by {_RECORD.compiler}"


def cuda_version(prefix: str = "") -> str:
    return prefix + ".".join(map(str, _RECORD.toolkit)) if _C.has_cuda else "not available"
