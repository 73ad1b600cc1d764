"""Focal loss from the paper's formula, in float64 and with a one-hot tensor."""

import torch
from torch.nn.functional import logsigmoid


def focal_loss(logits, labels, alpha=0.25, gamma=2.0):
    logits, labels = logits.cpu().double(), labels.cpu().long()[:, None]
    log_p, log_not_p = logsigmoid(logits), logsigmoid(-logits)
    own, other = (1, 1) if alpha == -1 else (alpha, 1 - alpha)
    if_own = -own * (gamma * log_not_p).exp() * log_p
    if_other = -other * (gamma * log_p).exp() * log_not_p
    losses = torch.where(labels == torch.arange(logits.shape[1]), if_own, if_other)
    return losses.where(labels >= 0, 0)
