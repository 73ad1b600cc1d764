"""Trains the toy detector, and writes what happened to <output>/<rank>.json."""

import argparse
import json
import os
from pathlib import Path

import torch
from apex import amp
from toy_rcnn import Detector, Squares


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("output", type=Path)
    parser.add_argument("--local_rank", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--opt-level", default="O0")
    parser.add_argument("--workers", help="how to start the data loader's worker")
    args = parser.parse_args()

    torch.manual_seed(args.local_rank)
    model = Detector().to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    model, optimizer = amp.initialize(model, optimizer, opt_level=args.opt_level)
    if "WORLD_SIZE" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    workers = {"num_workers": 1, "multiprocessing_context": args.workers} if args.workers else {}
    samples = list(torch.utils.data.DataLoader(Squares(), batch_size=None, **workers))

    losses = []
    for sample in samples * 20:
        loss, logits = model(*(tensor.to(args.device) for tensor in sample))
        optimizer.zero_grad()
        with amp.scale_loss(loss, optimizer) as scaled:
            scaled.backward()
        optimizer.step()
        losses.append(loss.item())
    weights = next(model.parameters()).tolist()
    report = {"losses": losses, "dtype": str(logits.dtype), "weights": weights}
    (args.output / f"{args.local_rank}.json").write_text(json.dumps(report))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
