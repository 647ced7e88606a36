"""One component of each type. Importing the package registers them."""

from example_plugin import backbone, dataset, hook, loss, transform

__all__ = ["backbone", "dataset", "hook", "loss", "transform"]
