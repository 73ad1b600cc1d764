"""A detector with a fork's habits. It cannot be imported until `legacy.install` has run."""

from toy_rcnn.data import Squares
from toy_rcnn.model import Detector

__all__ = ["Detector", "Squares"]
