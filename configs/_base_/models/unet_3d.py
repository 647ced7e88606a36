_base_ = "unet_2d.py"

model = dict(
    patch_size=(64, 64, 64),
    backbone=dict(widths=(16, 32, 64, 96), blocks=(0, 2, 1, 1)),
    neck=dict(channels=16),
    mask_loss=dict(continuity_weight=0.0),  # in volumes it did a little worse on val
    field_of_view_loss=None,  # a volume needs a `FieldOfViewHead` for it, and many padded patches
)
