"""The external memory of `ntm-mann`: R rows of width W, used through H heads.

An addressing scheme turns a head's controls into weights over the rows. It has no parameter that
depends on R. Reads take an axis of Q queries, which all see the same memory.
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from kshotbench.methods.layers.memory_products import add_to, least_used, match
from kshotbench.methods.layers.ops import cosine, one_hot


class Memory(NamedTuple):
    rows: Tensor
    """[B,R,W]"""
    read: Tensor
    """The last read weights, [B,H,R]."""
    written: Tensor
    """The last write weights, [B,H,R]."""
    usage: Tensor
    """[B,R]"""


def by_content(rows: Tensor, keys: Tensor, strength: Tensor) -> Tensor:
    """softmax_i(strength cos(key, rows[i])): keys [B,Q,H,W] -> weights [B,Q,H,R]"""
    similarity = cosine(keys.flatten(1, 2), rows, match).view(*keys.shape[:3], -1)
    return (strength * similarity).softmax(-1)


class Addressing(nn.Module):
    read_start: tuple[float, ...]
    """The starting bias of each control of a read head. Their number is the head's size."""
    write_start: tuple[float, ...]

    def __init__(self, rows: int, width: int, heads: int, decay: float) -> None:
        super().__init__()
        self.rows, self.width, self.heads, self.decay = rows, width, heads, decay

    def empty(self, like: Tensor) -> Memory:
        """A memory for each of the len(like) episodes."""
        batch = len(like)
        weights = like.new_zeros(batch, self.heads, self.rows)
        rows = like.new_zeros(batch, self.rows, self.width)
        return Memory(rows, weights, weights, like.new_zeros(batch, self.rows))

    def locate(self, memory: Memory, keys: Tensor, controls: Tensor) -> Tensor:
        """keys [B,Q,H,W], controls [B,Q,H,:] -> read weights [B,Q,H,R]"""
        raise NotImplementedError

    def write(self, memory: Memory, vectors: Tensor, controls: Tensor) -> Memory:
        """vectors [B,H,W], controls [B,H,:]"""
        raise NotImplementedError

    def after_read(self, memory: Memory, read: Tensor) -> Memory:
        """usage_t = decay usage_(t-1) + read_t + written_t, summed over the heads"""
        usage = (read + memory.written).detach().sum(1).add_(memory.usage, alpha=self.decay)
        return Memory(memory.rows, read, memory.written, usage)


class Lrua(Addressing):
    """Least recently used access (Santoro et al. 2016).

        written_t = sigmoid(alpha) read_(t-1) + (1 - sigmoid(alpha)) free_(t-1)
        rows_t[i] = rows_(t-1)[i] + written_t[i] vector_t,  after free rows are zeroed

    The free rows are the H least used; of equals, the first. As in the paper (`plain`), every head
    writes to all of them, only the least used is zeroed, alpha is one scalar and reads have no
    key strength. Otherwise each head zeroes and takes its own row, and the controller gives its
    alpha and its strength.
    """

    def __init__(self, rows: int, width: int, heads: int, decay: float, plain: bool) -> None:
        super().__init__(rows, width, heads, decay)
        self.alpha = nn.Parameter(torch.zeros(())) if plain else None
        self.read_start, self.write_start = ((), ()) if plain else ((0.0,), (-4.0,))

    def locate(self, memory: Memory, keys: Tensor, controls: Tensor) -> Tensor:
        strength = key_strength(controls) if self.alpha is None else keys.new_ones(())
        return by_content(memory.rows, keys, strength)

    def write(self, memory: Memory, vectors: Tensor, controls: Tensor) -> Memory:
        free = least_used(memory.usage, self.heads)
        if self.alpha is None:
            gate, zeroed = controls.sigmoid(), free.sum(1)
        else:
            gate, zeroed, free = self.alpha.sigmoid(), free[:, 0], free.sum(1, keepdim=True)
        written = torch.lerp(free, memory.read, gate)
        rows = add_to(memory.rows * (1 - zeroed)[..., None], written, vectors)
        return Memory(rows, memory.read, written, memory.usage)


class Ntm(Addressing):
    """Addressing by content and location (Graves, Wayne and Danihelka 2014).

        gated = g by_content(key) + (1 - g) weights_(t-1)
        shifted = gated, circularly convolved with a distribution over the shifts -1, 0 and 1
        weights_t = shifted^p / sum(shifted^p)
        rows_t[i] = rows_(t-1)[i] prod_h(1 - weights_t[h,i] erase_h) + sum_h weights_t[h,i] vector_h

    The controls are strength, g, the three shifts and p. A write head has its key and its erase
    vector after them. Read heads start out going by content, and write heads moving on by a row.
    """

    def __init__(self, rows: int, width: int, heads: int, decay: float) -> None:
        super().__init__(rows, width, heads, decay)
        self.read_start = (0, 4, -3, 3, -3, -3)
        self.write_start = (0, -4, -3, -3, 3, 1, *[0] * (2 * width))

    def empty(self, like: Tensor) -> Memory:
        places = torch.arange(self.heads, device=like.device) * self.rows // self.heads
        weights = one_hot(places, like, self.rows).expand(len(like), -1, -1)
        return super().empty(like)._replace(read=weights, written=weights)

    def locate(self, memory: Memory, keys: Tensor, controls: Tensor) -> Tensor:
        return _focus(memory.rows, memory.read[:, None], keys, controls)

    def write(self, memory: Memory, vectors: Tensor, controls: Tensor) -> Memory:
        controls, keys, erase = controls[:, None].split([6, self.width, self.width], -1)
        written = _focus(memory.rows, memory.written[:, None], keys, controls)[:, 0]
        factors = torch.cat([-written, erase[:, 0].sigmoid()], -1).split(4, 1)
        kept = (_multiply_out(group, self.rows) for group in factors)
        rows = add_to(reduce(torch.mul, kept, memory.rows), written, vectors)
        return Memory(rows, memory.read, written, memory.usage)


def _multiply_out(factors: Tensor, rows: int) -> Tensor:
    """prod_h (1 + u_h v_h^T), elementwise, from u and v side by side: [B,H,R+W] -> [B,R,W]

    Multiplied out, it is a sum of 2^H outer products, and so one product of matrices.
    """
    terms = torch.ones_like(factors[:, :1])
    for factor in factors.split(1, 1):
        terms = torch.cat([terms, terms * factor], 1)
    return terms[..., :rows].mT.bmm(terms[..., rows:])


def _focus(rows: Tensor, previous: Tensor, keys: Tensor, controls: Tensor) -> Tensor:
    strength, gate, shifts, power = controls.split([1, 1, 3, 1], -1)
    gated = torch.lerp(previous, by_content(rows, keys, key_strength(strength)), gate.sigmoid())
    left, stay, right = shifts.softmax(-1).split(1, -1)
    shifted = left * gated.roll(-1, -1) + stay * gated + right * gated.roll(1, -1)
    return torch.softmax((1 + softplus(power)) * (shifted + 1e-16).log(), -1)


def key_strength(control: Tensor) -> Tensor:
    """Positive, and 10 where the control is zero."""
    return 20 * control.sigmoid()
