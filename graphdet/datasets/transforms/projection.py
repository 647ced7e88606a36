"""2D samples as 3D training data (Berger et al., section 3.4)."""

from collections.abc import Sequence
from typing import override

import mmcv
import numpy as np
from mmcv.transforms import BaseTransform
from scipy import ndimage
from scipy.spatial.transform import Rotation

from graphdet.datasets.transforms.cropping import sample_zoom
from graphdet.datasets.transforms.intensity import sample_gaussian_noise
from graphdet.errors import InputError
from graphdet.graph import Graph, crop
from graphdet.io import Image
from graphdet.registry import TRANSFORMS
from graphdet.synthetic.randomness import compute_pixel_offsets

_CUBE_ROTATIONS = Rotation.create_group("O").as_matrix().round()
_MAX_SLAB_OFFSET = 0.4  # from the centre, as a fraction of the volume's size


@TRANSFORMS.register_module()
class Project2DTo3D(BaseTransform):
    """Resize a 2D patch, embed it as a slab in an empty volume, and rotate it with its graph at random.

    Args:
        size: The size of the volume.
        thickness: The slab's thickness in voxels: 1 in the paper, 5 in its authors' code.
        right_angles: Draw from the cube's 24 rotations, as that code does, not uniformly from all.
        slabs: The number of slabs. The first passes through the centre, and the others beside it.
        noise: Make the volume look like a recorded one: subtract the patch's background, add noise of up to this many
            of its standard deviations, and normalize the result.
        zoom: The minimum and maximum magnification of a slab, its thickness included, so that there are vessels of all
            widths. The patch is then not resized to the volume.
    """

    def __init__(
        self,
        size: Sequence[int],
        thickness: float = 1.0,
        right_angles: bool = False,
        slabs: int = 1,
        noise: float | None = None,
        zoom: tuple[float, float] | None = None,
    ) -> None:
        if slabs < 1:
            raise InputError(f"slabs of Project2DTo3D must be >= 1; got {slabs}.")
        if zoom is not None and min(zoom) <= 0:
            raise InputError(f"zoom of Project2DTo3D must be two positive factors; got {zoom}.")
        self.size = tuple(size)
        self.thickness = thickness
        self.right_angles = right_angles
        self.slabs = slabs
        self.noise = noise
        self.zoom = zoom

    @override
    def transform(self, results: dict) -> dict:
        image_2d = results["img"]
        if self.zoom is None:
            image_2d = np.atleast_3d(mmcv.imresize(image_2d, self.size[1::-1], interpolation="area"))
        if self.noise is not None:
            image_2d = image_2d - np.median(image_2d, (0, 1))
        graph_2d = results["graph"]
        resizing = np.divide(image_2d.shape[:2], results["img"].shape[:2])
        in_plane = (graph_2d.nodes + 0.5) * resizing - 0.5 - _compute_centre(image_2d.shape[:2])

        volume = np.zeros((*self.size, image_2d.shape[-1]), np.float32)
        graphs = []
        for slab in range(self.slabs):
            rotation = self._sample_rotation()
            height = np.random.uniform(-_MAX_SLAB_OFFSET, _MAX_SLAB_OFFSET) * min(self.size) if slab else 0
            slab_centre = _compute_centre(self.size) + height * rotation[:, 2]
            zoom = 1.0 if self.zoom is None else sample_zoom(self.zoom)
            self._add_slab(volume, image_2d, rotation, slab_centre, zoom)
            nodes = zoom * in_plane @ rotation[:, :2].T + slab_centre
            radius = None if graph_2d.radius is None else graph_2d.radius * zoom * np.sqrt(resizing.prod())
            graphs.append(graph_2d.replace(nodes=nodes, radius=radius, shape=None))
        graph = crop(Graph.concatenate(graphs), (0, 0, 0), self.size)

        if self.noise is not None:
            volume += sample_gaussian_noise(volume.shape, np.random.uniform(0, self.noise))
            volume = (volume - volume.mean()) / (volume.std() or 1)
        if "mask" in results:
            results["mask"] = None  # a flat mask is no tube, so one is drawn from the graph
            results["field_of_view"] = None
        return results | dict(img=volume, graph=graph, image=Image(volume), patch_size=self.size, spacing=None)

    def _sample_rotation(self) -> np.ndarray:
        """Draw a rotation whose first two columns span the image's plane, and whose third is its normal."""
        if self.right_angles:
            return _CUBE_ROTATIONS[np.random.randint(len(_CUBE_ROTATIONS))]
        return Rotation.from_quat(np.random.normal(size=4)).as_matrix()

    def _add_slab(
        self, volume: np.ndarray, image_2d: np.ndarray, rotation: np.ndarray, slab_centre: np.ndarray, zoom: float
    ) -> None:
        """Add a slab to the volume. Only the few voxels near its plane are interpolated."""
        offsets = compute_pixel_offsets(slab_centre, self.size)
        height = sum(offset * float(component) for offset, component in zip(offsets, rotation[:, 2]))
        cover = (zoom * self.thickness + 1) / 2 - np.abs(height)
        voxels = np.unravel_index(np.flatnonzero(cover > 0), self.size)
        positions = (np.stack(voxels, 1) - slab_centre) @ rotation[:, :2] / zoom + _compute_centre(image_2d.shape[:2])
        for channel in range(image_2d.shape[-1]):
            values = ndimage.map_coordinates(image_2d[..., channel], positions.T, order=1, mode="grid-constant")
            volume[..., channel][voxels] += values * cover[voxels].clip(None, 1)


def _compute_centre(shape: Sequence[int]) -> np.ndarray:
    return (np.array(shape) - 1) / 2
