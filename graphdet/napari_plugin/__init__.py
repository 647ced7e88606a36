"""The napari plug-in: a user interface for `graphdet.editing`. See docs/editing.md."""
