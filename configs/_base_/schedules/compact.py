train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=20, val_interval=5)
optim_wrapper = dict(
    type="AutocastOptimWrapper",
    enabled="auto",
    optimizer=dict(type="MuonAdamW", lr=4e-3, betas=(0.9, 0.98), weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=5.0, foreach=True),
)
param_scheduler = dict(type="WarmupDecayLR", warmup=0.03, by_epoch=False)
