# A U-Net and a skeleton.
model = dict(
    type="Skeletonizer",
    patch_size=(128, 128),
    in_channels=1,
    contrast=dict(type="LocalContrast"),
    backbone=dict(type="ResNet", stem_kernel=5, stem_pool=None, widths=(32, 48, 96, 128), blocks=(1, 2, 2, 2)),
    neck=dict(type="FeaturePyramid", channels=32),
    head=dict(type="DenseHead"),
    mask_loss=dict(type="MaskLoss", continuity_weight=0.05),
    cover_loss=dict(type="CoverLoss"),
    field_of_view_loss=dict(type="FieldOfViewLoss"),
    # Inference removes no artifact, so a model learns to ignore the commonest. Padding teaches the field of view too.
    batch_augments=[dict(type="RandomHotPixels", prob=0.03), dict(type="RandomPadding", prob=0.1)],
)
custom_hooks = [dict(type="ThresholdTuningHook")]
find_unused_parameters = True  # on several ranks: only pre-training reads the coarse maps
