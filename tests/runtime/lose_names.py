"""Imports and uses the package without each private name in turn. test_private_names.py runs it.

A case is "module:attribute", to delete that name, or the same with "=" after it, to make it a
function of other arguments. Each runs in a fork, so that PyTorch is imported once. The name comes
back after the import: PyTorch itself may use it, and a real rename would cover those uses too.
"""

import contextlib
import json
import os
import pkgutil
import sys
import traceback

import torch
import torch._inductor.pattern_matcher  # slow to import, so the forks share it


@contextlib.contextmanager
def spoiled(case):
    module, _, path = case.removesuffix("=").partition(":")
    parent, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{parent}")
    places = owner.__mro__ if isinstance(owner, type) else [owner, *type(owner).__mro__]
    owners = [each for each in places if name in vars(each)]
    values = [vars(each)[name] for each in owners]
    for each in owners:
        if case.endswith("="):
            setattr(each, name, lambda *, new_argument: None)
        else:
            delattr(each, name)
    yield
    for each, value in zip(owners, values, strict=True):
        setattr(each, name, value)


def derivatives(function, order):
    maps = torch.arange(16.0).view(1, 1, 4, 4).requires_grad_()
    results = [function(maps)]
    for step in range(order):
        results += torch.autograd.grad(results[-1].sin().sum(), maps, create_graph=step < order - 1)
    return [result.tolist() for result in results]


def use(function):
    class Model(torch.nn.Module):
        def forward(self, maps):
            return function(maps)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(Model(), (torch.zeros(1, 1, 4, 4),)).module()
    return [derivatives(function, 2), derivatives(compiled, 1), derivatives(exported, 1)]


def outcome(case):
    with spoiled(case) if case else contextlib.nullcontext():
        import detection_ops
        from detection_ops._runtime.probe import FEATURES

    def pool(maps):
        return detection_ops.roi_align(maps, torch.tensor([[0, 0.5, 0, 3, 2]]), 2)

    return {"lost": [f.loss for f in FEATURES if not f.works], "results": use(pool)}


def main(cases):
    assert torch.ops.aten.neg.default._handle  # made from `_schema` on first use
    # The forks share these imports. After a backward pass here, autograd would refuse them.
    torch.compile(torch.sin, backend="aot_eager")(torch.ones(1))
    torch.export.export(torch.nn.Tanh(), (torch.ones(1),))
    for case in cases:
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            report = outcome(case)
        except Exception:
            report = {"error": traceback.format_exc()}
        print(json.dumps([case, report]), flush=True)
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
