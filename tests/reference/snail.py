"""SNAIL on one whole sequence, a position at a time."""

import math

import torch


def snail(model, steps):
    for block in model.blocks:
        new = []
        for t, step in enumerate(steps):
            if hasattr(block, "dilation"):
                earlier = block.before(steps[t - block.dilation]) if t >= block.dilation else 0
                value, gate = (block.now(step) + earlier).chunk(2)
                new.append(value.tanh() * gate.sigmoid())
            else:
                logits = block.key(steps[:t]) @ block.query(step) / math.sqrt(block.keys)
                new.append(logits.softmax(0) @ block.value(steps[:t]))
        steps = torch.cat([steps, torch.stack(new)], 1)
    return model.readout(steps[-1])
