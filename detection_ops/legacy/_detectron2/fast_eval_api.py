"""Stands in for the module that wraps `_C`'s port of COCO evaluation.

detectron2 recognises pycocotools' own class here, and logs that it uses the official API.
"""

from pycocotools.cocoeval import COCOeval as COCOeval_opt

__all__ = ["COCOeval_opt"]
