"""Anchor pixels where vessels leave the image. Thinning preserves them, so that no vessel retracts from the border."""

import numpy as np

from graphdet.graph.from_mask.run_length import RunLengthComponents, find_components
from graphdet.graph.from_mask.voxels import to_3d, to_volume
from graphdet.graph.from_mask.widths import cast_rays

_MIN_ROUNDNESS = 0.5  # of a component that is one vessel's cross-section; an ellipse of about 4 to 1 has this value
_MIN_INWARD_HALF_WIDTHS = 2.0  # the mask must extend this far inward from any other component


def find_border_anchors(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Select a central pixel in each connected component of `mask` on each face of the image.

    Args:
        mask: A boolean array with 2 or 3 axes.
        spacing: The pixel size along each axis.

    Returns:
        (K, D) distinct array indices.
    """
    anchors = [np.zeros((0, mask.ndim), np.int64)]
    for axis in np.flatnonzero(np.array(mask.shape) > 1).tolist():
        anchors += [_find_face_anchors(mask, spacing, axis, index) for index in (0, mask.shape[axis] - 1)]
    return np.unique(np.concatenate(anchors), axis=0)


def _find_face_anchors(mask: np.ndarray, spacing: np.ndarray, axis: int, index: int) -> np.ndarray:
    face = to_volume(mask[(slice(None),) * axis + (index,)])
    components = find_components(face, True)
    centroids = np.rint(components.centroids).astype(np.int64)
    if mask.ndim == 2:
        return np.insert(centroids[:, 2:], axis, index, 1)

    face_spacing = to_3d(np.delete(spacing, axis))
    is_round = face[tuple(centroids.T)] & (components.compute_roundness(face_spacing) > _MIN_ROUNDNESS)
    # The other components are merged vessels, flattened vessels, or vessels that run along the face.
    widest, half_widths = _find_widest_points(face, components, face_spacing)
    widest = np.insert(widest[:, 1:], axis, index, 1)
    inward = np.eye(3)[axis] * (1 if index == 0 else -1) / spacing
    inward_distances, crosses_image = cast_rays(mask, widest, np.broadcast_to(inward, widest.shape))
    extends_inward = (inward_distances > _MIN_INWARD_HALF_WIDTHS * half_widths) & ~crosses_image
    return np.concatenate([np.insert(centroids[is_round, 1:], axis, index, 1), widest[~is_round & extends_inward]])


def _find_widest_points(
    face: np.ndarray, components: RunLengthComponents, spacing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each component's (K, 3) run midpoint that is farthest from the background, and the (K,) distances."""
    slices, rows, starts, stops = components.runs.T.astype(np.int64)
    midpoints = np.stack([slices, rows, (starts + stops - 1) // 2], 1)
    half_widths = (stops - starts) / 2 * spacing[2]
    for sign in (1, -1):
        direction = np.broadcast_to([0, sign / spacing[1], 0], midpoints.shape)
        half_widths = np.minimum(half_widths, cast_rays(face, midpoints, direction)[0])
    centroid_distances = np.linalg.norm((midpoints - components.centroids[components.labels]) * spacing, axis=1)
    order = np.lexsort([centroid_distances, -half_widths, components.labels])
    widest = order[np.unique(components.labels[order], return_index=True)[1]]
    return midpoints[widest], half_widths[widest]
