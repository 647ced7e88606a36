"""Multi-scale deformable attention for 2D and 3D, on the CPU and on CUDA."""

from graphdet.ops.ms_deform_attn import ms_deform_attn

__all__ = ["ms_deform_attn"]
