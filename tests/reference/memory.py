"""The memory's equations as the papers write them: one episode, one head and one row at a time."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def content(rows, key, strength):
    cosines = [row @ key / (np.linalg.norm(row) * np.linalg.norm(key)) for row in rows]
    return softmax(strength * np.array(cosines))


def least_used(usage, count):
    return sorted(range(len(usage)), key=lambda row: (usage[row], row))[:count]


def lrua_write(rows, usage, read, vectors, alphas, as_in_paper):
    free = least_used(usage, len(read))
    rows, written = rows.copy(), []
    for row in free[:1] if as_in_paper else free:
        rows[row] = 0
    for head, alpha in enumerate(alphas):
        mine = free if as_in_paper else [free[head]]
        unused = np.array([float(row in mine) for row in range(len(rows))])
        written.append(sigmoid(alpha) * read[head] + (1 - sigmoid(alpha)) * unused)
        for row in range(len(rows)):
            rows[row] += written[head][row] * vectors[head]
    return rows, np.array(written)


def usage(previous, read, written, decay):
    return decay * previous + sum(read) + sum(written)


def ntm_weights(rows, previous, key, controls):
    strength, gate, shifts = 20 * sigmoid(controls[0]), sigmoid(controls[1]), softmax(controls[2:5])
    power, count = 1 + np.log1p(np.exp(controls[5])), len(rows)
    gated = gate * content(rows, key, strength) + (1 - gate) * previous
    shifted = np.zeros(count)
    for row in range(count):
        for shift, share in zip((-1, 0, 1), shifts, strict=True):
            shifted[row] += share * gated[(row - shift) % count]
    return shifted**power / (shifted**power).sum()


def ntm_write(rows, weights, erases, vectors):
    rows = rows.copy()
    for row in range(len(rows)):
        for weight, erase in zip(weights, erases, strict=True):
            rows[row] *= 1 - weight[row] * erase
        for weight, vector in zip(weights, vectors, strict=True):
            rows[row] += weight[row] * vector
    return rows
