"""Ravi and Larochelle's update of one weight, and a classifier that descends one episode."""

import numpy as np
import torch
from torch.nn import functional

from reference.memory import sigmoid


def pre(x):
    return [np.log(abs(x)) / 10, np.sign(x)] if abs(x) >= np.exp(-10) else [-1, np.exp(10) * x]


def update(p, theta, gradient, loss, h, c, gates):
    z = p["from_loss"] @ pre(loss) + p["lstm"] @ [*pre(gradient), *h] + p["lstm_bias"][:, 0]
    i, f, g, o = np.split(z, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    h = sigmoid(o) * np.tanh(c)
    forget, input_ = (
        np.r_[p["from_output"][k], p["from_theta"][k], p["from_self"][k]] @ [*h, theta, gates[k]]
        + p["bias"][k, 0]
        for k in (0, 1)
    )
    return sigmoid(forget) * theta - sigmoid(input_) * gradient, h, c, (forget, input_)


def conv4(weights, images, statistics=None):
    """Logits of convolution, batch norm, ReLU, pooling, and the statistics that were used."""
    x, used = images, []
    for block in range(4):
        kernel, scale, shift = weights[3 * block : 3 * block + 3]
        x = functional.conv2d(x, kernel, padding=1)
        own = x.mean((0, 2, 3), keepdim=True), x.var((0, 2, 3), correction=0, keepdim=True)
        mean, var = statistics[block] if statistics else own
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
