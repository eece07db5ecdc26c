"""The Triton kernel of the local filter.

Each thread gathers, in registers, the sums of a few voxels in consecutive rows. They share most of their
neighbours, so each load serves several pairs. Nothing is scattered, so the result is deterministic.

Every tensor has one value per thread, and rows, classes and channels are tuples of such tensors. Along an
axis of a tensor, Triton might spread them over threads and exchange them through shared memory.
"""

# Triton reads annotations as its own types.
# mypy: ignore-errors

import triton
import triton.language as tl


# Leaving the sizes general means that a new shape compiles nothing.
@triton.jit(do_not_specialize=["classes", "depth", "height", "width", "reach_z", "reach_y", "reach_x"])
def gather_kernel(
    out,
    energies,
    values,
    image,
    mask,
    classes,
    depth,
    height,
    width,
    reach_z,
    reach_y,
    reach_x,
    decay_z,
    decay_y,
    decay_x,
    gain,
    log2_total,
    UNROLLED_Y: tl.constexpr,
    CLASSES: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    THREADS: tl.constexpr,
    INDEX: tl.constexpr,
):
    """Fill a block of `out` with `W values`, or, given `energies`, with the Potts gradient in the logits.

    A decay times a squared offset is a base-2 exponent, and so is the squared contrast of `gain * image`.
    The reach across rows is either `UNROLLED_Y` or `reach_y`, and the other is zero.
    """
    bands, voxels = tl.cdiv(height, ROWS), tl.cast(depth, INDEX) * height * width
    blocks = tl.cdiv(tl.cast(depth, INDEX) * bands * width, THREADS)
    item, column = tl.program_id(0) // blocks, tl.program_id(0) % blocks * THREADS + tl.arange(0, THREADS)
    z, y, x = column // width // bands, column // width % bands * ROWS, column % width
    top = (z * height + y) * width + x
    first_class = tl.minimum(tl.program_id(1) * CLASSES, classes - CLASSES)  # The last pass may overlap.
    out += (item * classes + first_class) * voxels
    values += (item * classes + first_class) * voxels
    image += item * CHANNELS * voxels
    if mask is not None:
        mask += item * voxels

    guides, totals = (), ()
    for row in tl.static_range(ROWS):
        inside = (z < depth) & (y + row < height)
        guides += (_load(image + (top + row * width), voxels, inside, CHANNELS, gain),)
        totals += (_zeros(THREADS, CLASSES),)

    for dz in range(-reach_z, reach_z + 1):
        for dy in range(-reach_y, reach_y + 1):
            for dx in range(-reach_x, reach_x + 1):
                in_reach = (z + dz >= 0) & (z + dz < depth) & (x + dx >= 0) & (x + dx < width)
                nearness = -log2_total - decay_z * dz * dz - decay_y * dy * dy - decay_x * dx * dx
                # No voxel pairs with itself.
                level = tl.where((dz == 0) & (dy == 0) & (dx == 0), -float("inf"), nearness)
                for step in tl.static_range(-UNROLLED_Y, ROWS + UNROLLED_Y):
                    j = top + ((tl.cast(dz, INDEX) * height + dy + step) * width + dx)
                    exists = _valid(mask, j, in_reach & (y + dy + step >= 0) & (y + dy + step < height))
                    guide = _load(image + j, voxels, exists, CHANNELS, gain)
                    value = _load(values + j, voxels, exists, CLASSES, 1.0)
                    updated = ()
                    for row in tl.static_range(ROWS):
                        if (step - row) ** 2 > UNROLLED_Y**2:
                            updated += (totals[row],)
                        else:
                            exponent = level if step == row else nearness - decay_y * (step - row) ** 2
                            updated += (_add_pair(totals[row], exponent, guides[row], guide, value),)
                    totals = updated

    energy = tl.zeros((THREADS,), tl.float32)
    for row in tl.static_range(ROWS):
        i, inside = top + row * width, (z < depth) & (y + row < height)
        valid, result = _valid(mask, i, inside), totals[row]
        if energies is not None:
            cost, result = _potts(_load(values + i, voxels, valid, CLASSES, 1.0), result)
            energy += tl.where(valid, cost, 0.0)
        for k in tl.static_range(CLASSES):
            tl.store(out + i + k * voxels, tl.where(valid, result[k], 0.0), mask=inside)
    if energies is not None:
        tl.store(energies + (item * blocks * THREADS + column), energy)


@triton.jit
def _add_pair(total, exponent, here, there, value):
    """Return `total` plus the weight between two voxels times `value`."""
    for channel in tl.static_range(len(here)):
        exponent -= (there[channel] - here[channel]) * (there[channel] - here[channel])
    weight, result = tl.exp2(exponent), ()
    for k in tl.static_range(len(total)):
        result += (total[k] + weight * value[k],)
    return result


@triton.jit
def _potts(p, filtered):
    """Return a voxel's energy `(1 - p) . W p`, and the gradient of the whole energy in its logits."""
    energy, agreement, gradient = 0.0, 0.0, ()
    for k in tl.static_range(len(p)):
        energy += (1 - p[k]) * filtered[k]
        agreement += p[k] * filtered[k]
    for k in tl.static_range(len(p)):
        gradient += (2 * p[k] * (agreement - filtered[k]),)
    return energy, gradient


@triton.jit
def _valid(mask, index, inside):
    if mask is not None:
        inside &= tl.load(mask + index, mask=inside, other=0) != 0
    return inside


@triton.jit
def _load(first, stride, exists, COUNT: tl.constexpr, scale):
    """Return `COUNT` channels of a voxel times `scale`, or zeros if it does not exist."""
    channels = ()
    for channel in tl.static_range(COUNT):
        channels += (scale * tl.load(first + channel * stride, mask=exists, other=0.0),)
    return channels


@triton.jit
def _zeros(THREADS: tl.constexpr, COUNT: tl.constexpr):
    channels = ()
    for _ in tl.static_range(COUNT):
        channels += (tl.zeros((THREADS,), tl.float32),)
    return channels
