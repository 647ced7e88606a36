"""Utilities that every layer may use. Only `devices` imports PyTorch, and only `mmengine_patches` MMEngine."""
