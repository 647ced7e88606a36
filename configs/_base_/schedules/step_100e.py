train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=100, val_interval=5)
optim_wrapper = dict(
    type="AutocastOptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-4, weight_decay=1e-4, fused=True),
    constructor="MergedGroupsConstructor",
    paramwise_cfg=dict(custom_keys={key: dict(lr_mult=0.1) for key in ("backbone", "offsets", "reference")}),
)
param_scheduler = dict(type="MultiStepLR", milestones=[80], gamma=0.1)
auto_scale_lr = dict(enable=False, base_batch_size=32)
