"""The sliding-window pipeline: plan, read, forward, postprocess and stitch.

`scheduler` runs those stages for any `Job`, and needs no PyTorch. `prediction` is the job of a detector, and
`mask_job` that of `mask_to_graph`.
"""
