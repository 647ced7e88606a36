train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=100, val_interval=5)
optim_wrapper = dict(type="AutocastOptimWrapper", optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4, fused=True))
param_scheduler = dict(type="WarmupDecayLR", warmup=1 / 100, power=0.9, by_epoch=False)
auto_scale_lr = dict(enable=False, base_batch_size=48)
