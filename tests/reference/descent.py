"""A Conv-4 classifier that descends the loss of one episode, by plain functions."""

import torch
from torch.nn import functional


def conv4(weights, images, statistics=None):
    """Logits of convolution, batch norm, ReLU, pooling, and the statistics that were used."""
    x, used = images, []
    for block in range(4):
        kernel, scale, shift = weights[3 * block : 3 * block + 3]
        x = functional.conv2d(x, kernel, padding=1)
        measured = x.mean((0, 2, 3), keepdim=True), x.var((0, 2, 3), correction=0, keepdim=True)
        mean, var = statistics[block] if statistics else measured
        used.append((mean, var))
        x = (x - mean) / (var + 1e-5).sqrt() * scale[:, None, None] + shift[:, None, None]
        x = functional.max_pool2d(x.relu(), 2)
    return functional.linear(x.permute(0, 2, 3, 1).flatten(1), *weights[-2:]), used


def descend(weights, batches, rate, statistics=None):
    for images, labels in batches:
        loss = functional.cross_entropy(conv4(weights, images, statistics)[0], labels)
        gradients = torch.autograd.grad(loss, weights, create_graph=True)
        weights = [w - rate * g for w, g in zip(weights, gradients, strict=True)]
    return weights
