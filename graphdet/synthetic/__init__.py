"""Generated scenes with exact graphs and radii."""

from graphdet.synthetic.scenes import SCENE_KINDS, GeneratedScene, generate_scene, make_scene, write_dataset

__all__ = ["SCENE_KINDS", "GeneratedScene", "generate_scene", "make_scene", "write_dataset"]
