"""Mean shift with a Gaussian kernel and a fixed or variable bandwidth."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats, Ints
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import allocate_aligned, exp
from streamclust.kernels.simd import LANES, load, maximum, reduce_max, reduce_sum, splat, store

MAX_POINTS = 50_000
MAX_VALUES = 5_000_000

# A path converges at a step under EPSILON bandwidths, reaches a known mode within MODE_RADIUS bandwidths of it, and
# joins an earlier path within PATH_RADIUS.
EPSILON = 1e-4
MODE_RADIUS = 0.25
PATH_RADIUS = 0.1
MAX_STEPS = 500
# By default h_i ** -(d + 2) differs by at most this factor, or in many dimensions one class would absorb the others.
_MAX_WEIGHT_RATIO = 256

# Paths are followed in float32. This many bandwidths from the mean, its rounding is a twentieth of a bandwidth.
_MAX_SPAN = 1e6
# Log weights, relative to the largest: too small to move a path, and that of the padding.
_MIN_LOG_WEIGHT, _LOG_ZERO = -24, -1e30


class Clustering(NamedTuple):
    """`labels` (count,) index `modes` (classes, dimensions), the largest class first. `bandwidth` is the h0 used."""

    labels: Ints
    modes: Floats
    bandwidth: float


def mean_shift(
    points: ArrayLike, *, bandwidth: float | None = None, variable: bool = True, bound: float | None = None
) -> Clustering:
    """Group `points` (count, dimensions) by the mode of their density that each climbs to.

    `bandwidth` is h0, the Gaussian kernel's standard deviation; by default it comes from the distances between
    neighbours. With `variable`, a point's own bandwidth is h0 * sqrt(lambda / pilot), kept within a factor `bound`
    of h0, where pilot is the density at the point and lambda the geometric mean of all pilots. The default bound
    tightens as dimensions are added: it is 2 in 2 dimensions, 1.26 in 10 and 1.08 in 32.

    Reordering the points reorders the labels and changes nothing else. Time grows with count * count * dimensions
    and memory with count * dimensions. The limits are 50,000 points, 5 million values in all, and a
    span of a million bandwidths.

    Reference: Comaniciu, Ramesh and Meer, "The variable bandwidth mean shift and data-driven scale selection", 2001.

    >>> mean_shift([[0, 0], [9, 9], [0, 1], [1, 0], [9, 8]]).labels.tolist()
    [0, 1, 0, 0, 1]
    """
    table = _validate_points(points)
    check_bandwidth(bandwidth)
    if bound is not None and not 1 <= bound <= 100:
        raise StreamclustError(f"the bound on bandwidths must be from 1 to 100, not {bound}")
    count = len(table)
    if not table.size:
        return Clustering(np.zeros(count, np.intp), table[:1], bandwidth or 1.0)

    order = compute_canonical_order(table)
    centred = table[order]
    centre = centred.mean(axis=0)
    centred -= centre
    h0 = float(bandwidth or _estimate_bandwidth(centred))
    scaled = (centred / h0).clip(-(_MAX_SPAN**2), _MAX_SPAN**2).astype(np.float32)
    blocks = _to_blocks(scaled)
    bound = bound or _MAX_WEIGHT_RATIO ** (0.5 / (table.shape[1] + 2))
    widths = _compute_variable_widths(scaled, blocks).clip(1 / bound, bound) if variable else np.ones(count)
    mode_indexes, modes = _find_modes(scaled, blocks, widths)
    if np.abs(scaled).max() > _MAX_SPAN and len(modes) < count:
        raise StreamclustError(f"the points span over a million bandwidths ({h0:g}); widen it, or drop outliers")

    by_size = np.argsort(-np.bincount(mode_indexes), kind="stable")
    labels = np.empty(count, np.intp)
    labels[order] = np.argsort(by_size)[mode_indexes]
    return Clustering(labels, modes[by_size].astype(np.float64) * h0 + centre, h0)


def check_bandwidth(bandwidth: float | None) -> None:
    """Raise unless `bandwidth` is None or a positive finite number."""
    if bandwidth is not None and not 0 < bandwidth < math.inf:
        raise StreamclustError(f"the bandwidth must be a positive number, not {bandwidth}")


def compute_canonical_order(points: Floats) -> Ints:
    """Return a row order that depends only on the values, so that even rounding errors are order-invariant."""
    rows = np.ascontiguousarray(points)
    return np.argsort(rows.view(f"V{rows[0].nbytes}")[:, 0])


def _validate_points(points: ArrayLike) -> Floats:
    try:
        table = np.asarray(points, np.float64)
    except (TypeError, ValueError) as error:
        raise StreamclustError(f"the points must be rows of numbers, all of one length: {error}") from error
    if table.ndim != 2:
        raise StreamclustError(f"the points must have the shape (count, dimensions), not {table.shape}")
    if len(table) > MAX_POINTS or table.size > MAX_VALUES:
        raise StreamclustError(
            f"mean shift takes at most {MAX_POINTS} points and {MAX_VALUES} values, not {len(table)} and "
            f"{table.size}; pass a sample, or shorten the points with PCA"
        )
    if not np.isfinite(table).all():
        raise StreamclustError(f"point {np.isfinite(table).all(axis=1).argmin()} holds NaN or infinity")
    return table


def _estimate_bandwidth(points: Floats) -> float:
    """Return a fraction of the median distance to the k-th neighbour, with the optimal k for a density estimate."""
    count, dimensions = points.shape
    neighbour = min(count - 1, max(1, round(0.6 * count ** (4 / (dimensions + 4)))))
    neighbour_distances, closest = [], math.inf
    for point in points[:: -(-count // 64)]:
        squares = np.einsum("ij,ij->i", offsets := points - point, offsets)
        neighbour_distances.append(np.partition(squares, neighbour)[neighbour])
        closest = squares.min(where=squares > 0, initial=closest)
    if closest == math.inf:
        return 1.0
    # Where most points are exact repeats, each distinct value is a class.
    return 0.7 * math.sqrt(np.median(neighbour_distances)) or 0.1 * math.sqrt(closest)


def _to_blocks(values: Floats, padding: float = 0.0) -> Floats:
    """Return `values` (count, columns) as (blocks, columns, LANES): a row per lane, and `padding` in the rest."""
    rows = np.full((len(values) + -len(values) % LANES, values.shape[1]), padding, np.float32)
    rows[: len(values)] = values
    blocks = allocate_aligned(len(rows) // LANES, values.shape[1], LANES)
    blocks[:] = rows.reshape(len(blocks), LANES, -1).swapaxes(1, 2)
    return blocks


def _compute_kernel_terms(widths: Floats, dimensions: int) -> Floats:
    """Return, in blocks, the a and b of each point's log weight a * squared distance + b. Padding has weight 0."""
    terms = _to_blocks(np.stack([-0.5 / widths**2, -(dimensions + 2) * np.log(widths)], axis=1))
    terms[-1, 1, (len(widths) - 1) % LANES + 1 :] = _LOG_ZERO
    return terms


def _compute_variable_widths(points: Floats, blocks: Floats) -> Floats:
    """Return each point's h_i / h0, before it is bounded."""
    pilots = np.empty(len(points))
    _fill_pilots(points, blocks, _compute_kernel_terms(np.ones(len(points)), 0), pilots)
    log_pilots = np.log(pilots)
    return np.exp((log_pilots.mean() - log_pilots) / 2)


def _find_modes(points: Floats, blocks: Floats, widths: Floats) -> tuple[Ints, Floats]:
    """Return the mode at which each point's path ends, and the modes."""
    mode_indexes, paths = np.empty(len(points), np.intp), points.copy()
    terms = _compute_kernel_terms(widths, points.shape[1])
    scratch = allocate_aligned(len(blocks) + points.shape[1], LANES)
    positions = allocate_aligned(2, *blocks.shape)
    _iterate_paths(paths, widths, blocks, terms, mode_indexes, positions, scratch)
    return mode_indexes, positions[0].swapaxes(1, 2).reshape(-1, points.shape[1])[: mode_indexes.max() + 1]


@kernel
def _compute_squared_distances(blocks: Floats, block: int, y: Floats) -> Any:
    # Two sums, so that an addition need not wait for the one before.
    even = odd = splat(0)
    for k in range(len(y)):
        offsets = load(blocks, (block, k, 0)) - y[k]
        even, odd = odd, even + offsets * offsets
    return even + odd


@kernel
def _fill_pilots(points: Floats, blocks: Floats, terms: Floats, pilots: Floats) -> None:
    """Fill `pilots` with the unnormalised density at each point. It counts the point itself, so it is at least 1."""
    for i in range(len(points)):
        y, density = points[i], splat(0)
        for block in range(len(blocks)):
            density += exp(_compute_squared_distances(blocks, block, y) * -0.5 + load(terms, (block, 1, 0)))
        pilots[i] = reduce_sum(density)


@kernel
def _shift(y: Floats, blocks: Floats, terms: Floats, scratch: Floats) -> float:
    """Move `y` to the weighted mean of the points, and return the squared length of the step."""
    count, peaks, mass = len(blocks), splat(_LOG_ZERO), splat(0)
    for block in range(count):
        squares = _compute_squared_distances(blocks, block, y)
        log_weights = squares * load(terms, (block, 0, 0)) + load(terms, (block, 1, 0))
        store(scratch, (block, 0), log_weights)
        peaks = maximum(peaks, log_weights)
    for k in range(len(y)):
        store(scratch, (count + k, 0), mass)
    peak = reduce_max(peaks)
    for block in range(count):
        log_weights = load(scratch, (block, 0)) - peak
        if reduce_max(log_weights) > _MIN_LOG_WEIGHT:
            weights = exp(log_weights)
            mass += weights
            for k in range(len(y)):
                weighted_offsets = weights * (load(blocks, (block, k, 0)) - y[k])
                store(scratch, (count + k, 0), load(scratch, (count + k, 0)) + weighted_offsets)
    step, scale = 0.0, 1 / reduce_sum(mass)
    for k in range(len(y)):
        move = reduce_sum(load(scratch, (count + k, 0))) * scale
        y[k] += move
        step += move * move
    return step


@kernel
def _find_near(positions: Floats, count: int, y: Floats, radius: float, radii: Floats, scratch: Floats) -> int:
    """Return the index of one of the first `count` positions within the squared `radius` and its `radii`, or -1."""
    for block in range((count + LANES - 1) // LANES):
        squares = _compute_squared_distances(positions, block, y)
        if -reduce_max(0 - squares) < radius:
            store(scratch, (0, 0), squares)
            for index in range(block * LANES, min(count, (block + 1) * LANES)):
                if scratch[0, index % LANES] < min(radius, radii[index]):
                    return index
    return -1


@kernel
def _store_position(positions: Floats, index: int, y: Floats) -> None:
    for k in range(len(y)):
        positions[index // LANES, k, index % LANES] = y[k]


@kernel
def _iterate_paths(
    paths: Floats, widths: Floats, blocks: Floats, terms: Floats, mode_indexes: Ints, positions: Floats, scratch: Floats
) -> None:
    """Fill `mode_indexes`, and `positions[0]` with the modes.

    Paths converge onto ridges, and then move slowly along them. So each stores waypoints in `positions[1]`, and a path
    that comes to an earlier one's waypoint, or to a known mode, ends where that one did.
    """
    modes, waypoints = positions[0], positions[1]
    mode_count: Any = np.int64(0)  # a literal 0 would have numba compile the kernels above once more
    waypoint_count: Any = np.int64(0)
    mode_radii = np.empty(len(paths))
    waypoint_radii = np.empty(len(paths))
    waypoint_modes = np.empty(len(paths), np.intp)
    for i in range(len(paths)):
        y, radius, path_radius = paths[i], (MODE_RADIUS * widths[i]) ** 2, (PATH_RADIUS * widths[i]) ** 2
        mode_index, next_waypoint, path_length = -1, waypoint_count, 0.0
        for _ in range(MAX_STEPS):
            step = _shift(y, blocks, terms, scratch)
            mode_index = _find_near(modes, mode_count, y, radius, mode_radii, scratch)
            if mode_index < 0 and step < radius:
                joined = _find_near(waypoints, waypoint_count, y, path_radius, waypoint_radii, scratch)
                mode_index = waypoint_modes[joined] if joined >= 0 else -1
            if mode_index >= 0 or step < (EPSILON * widths[i]) ** 2:
                break
            path_length += np.sqrt(step)
            if step < radius and path_length**2 > path_radius and next_waypoint < len(paths):
                _store_position(waypoints, next_waypoint, y)
                waypoint_radii[next_waypoint], next_waypoint, path_length = path_radius, next_waypoint + 1, 0.0
        if mode_index < 0:
            _store_position(modes, mode_count, y)
            mode_radii[mode_count], mode_index, mode_count = radius, mode_count, mode_count + 1
        for waypoint in range(waypoint_count, next_waypoint):
            waypoint_modes[waypoint] = mode_index
        mode_indexes[i], waypoint_count = mode_index, next_waypoint
