"""Generated images with their graphs, one at a time or as a dataset directory."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from graphdet.errors import InputError, format_shape, suggest_close_match
from graphdet.graph import Graph, rasterize
from graphdet.io import Image, PathLike, atomic_path, write_graph, write_image
from graphdet.synthetic.networks import make_road_network, make_vessel_network
from graphdet.synthetic.oct import render_oct_angiogram
from graphdet.synthetic.randomness import sample_bernoulli
from graphdet.synthetic.rendering import render_roads, render_vessels
from graphdet.synthetic.tomography import render_tomogram
from graphdet.synthetic.varied import RenderedScene, render_varied_vessels
from graphdet.synthetic.xray import render_xray_angiogram

MIN_SIZE = 16
MAX_PIXELS = 1 << 28
_SLAB_DEPTH_RANGE = (MIN_SIZE, 56)
_SLAB_WIDENING = 1.25


class GeneratedScene(NamedTuple):
    """A generated image with its labels. `field_of_view` marks the imaged tissue; None means all pixels."""

    image: Image
    graph: Graph
    mask: np.ndarray
    field_of_view: np.ndarray | None = None


class SceneKind(NamedTuple):
    """A family of scenes.

    Attributes:
        shape: Default image shape.
        generate: Generates a scene from a random number generator and a shape.
        slab_probability: Probability that a scene is a thin slab, if no shape is given.
    """

    shape: tuple[int, ...]
    generate: Callable[[Generator, Sequence[int]], GeneratedScene]
    slab_probability: float = 0.0


def _render_exact_graph(
    make_network: Callable, render: Callable, generator: Generator, shape: Sequence[int]
) -> GeneratedScene:
    graph = make_network(generator, shape)
    return GeneratedScene(render(generator, graph, shape), graph, rasterize(graph, shape) > 0.5)


def _label_from_mask(
    render: Callable[..., RenderedScene], generator: Generator, shape: Sequence[int]
) -> GeneratedScene:
    """Extract the graph from the rendered mask, because vessels that cross or touch appear as a junction."""
    from graphdet.graph.from_mask import mask_to_graph

    image, mask, field_of_view = render(generator, shape)
    return GeneratedScene(image, mask_to_graph(mask, tolerance=1.5, min_spur=4), mask, field_of_view)


SCENE_KINDS = {
    "roads": SceneKind((384, 384), partial(_render_exact_graph, make_road_network, render_roads)),
    "vessels-2d": SceneKind((256, 256), partial(_render_exact_graph, make_vessel_network, render_vessels)),
    "vessels-3d": SceneKind((128, 128, 128), partial(_render_exact_graph, make_vessel_network, render_vessels)),
    "varied-2d": SceneKind((256, 256), partial(_label_from_mask, render_varied_vessels)),
    "varied-3d": SceneKind((80, 80, 80), partial(_label_from_mask, render_varied_vessels), slab_probability=0.2),
    "xray-2d": SceneKind((256, 256), partial(_label_from_mask, render_xray_angiogram)),
    "oct-3d": SceneKind((80, 80, 80), partial(_label_from_mask, render_oct_angiogram)),
    "tomography-3d": SceneKind((80, 80, 80), partial(_label_from_mask, render_tomogram)),
}


def generate_scene(kind: str, seed: int | Sequence[int], shape: Sequence[int] | None = None) -> tuple[Image, Graph]:
    """Return only the image and the graph of `make_scene(kind, seed, shape)`."""
    return make_scene(kind, seed, shape)[:2]


def make_scene(kind: str, seed: int | Sequence[int], shape: Sequence[int] | None = None) -> GeneratedScene:
    """Generate an image with its ground-truth graph and mask.

    Args:
        kind: Scene kind, as for `graphdet synth`, such as "vessels-2d".
        seed: Random seed. The same seed gives the same scene.
        shape: Image shape. The default depends on `kind`.
    """
    if kind not in SCENE_KINDS:
        raise InputError(f"'{kind}' is not a kind of scene. {suggest_close_match(kind, SCENE_KINDS)}")
    scene_kind = SCENE_KINDS[kind]
    generator = np.random.default_rng(seed)
    shape = tuple(shape or _sample_default_shape(generator, scene_kind))
    if len(shape) != len(scene_kind.shape) or min(shape) < MIN_SIZE or math.prod(shape) > MAX_PIXELS:
        raise InputError(
            f"The shape of a {kind} scene needs {len(scene_kind.shape)} axes of at least {MIN_SIZE} pixels, "
            f"and at most {MAX_PIXELS:,} pixels in total; got {format_shape(shape)}."
        )
    return scene_kind.generate(generator, shape)


def _sample_default_shape(generator: Generator, kind: SceneKind) -> tuple[int, ...]:
    if kind.slab_probability and sample_bernoulli(generator, kind.slab_probability):
        return int(generator.integers(*_SLAB_DEPTH_RANGE)), *(round(size * _SLAB_WIDENING) for size in kind.shape[1:])
    return kind.shape


def write_dataset(
    kind: str, root: PathLike, counts: Mapping[str, int], shape: Sequence[int] | None = None, seed: int = 0
) -> None:
    """Write a dataset directory of generated images, masks and graphs.

    Args:
        kind: Scene kind, as for `graphdet synth`, such as "vessels-2d".
        root: Output directory, which must be new or empty.
        counts: Number of images in each split, such as `{"train": 40, "val": 5}`.
        shape: Shape of each image. The default depends on `kind`.
        seed: Random seed. The same seed gives the same dataset.
    """
    if Path(root).exists() and (not Path(root).is_dir() or any(Path(root).iterdir())):
        raise InputError(f"{root} already exists and is not an empty directory; choose another output directory.")
    scenes = [(split, index) for split, count in counts.items() for index in range(count)]
    if not scenes:
        raise InputError(f"A dataset needs at least one image; got the counts {dict(counts)}.")
    with atomic_path(root) as temporary_root:
        for split, index in tqdm(scenes, desc=kind, unit="image", disable=None):
            image, graph, mask, _ = make_scene(kind, [seed, index, *split.encode()], shape)
            name = f"{split}_{index:03d}"
            suffix = ".png" if graph.spatial_dims == 2 else ".nii.gz"
            write_image(image, temporary_root / split / "images" / f"{name}{suffix}")
            write_image(Image(mask[..., None] * np.uint8(255)), temporary_root / split / "masks" / f"{name}{suffix}")
            write_graph(graph, temporary_root / split / "graphs" / f"{name}.json")
