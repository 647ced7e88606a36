_base_ = [
    "../_base_/models/unet_3d.py",
    "../_base_/datasets/masks_3d.py",
    "../_base_/schedules/compact.py",
    "../_base_/default_runtime.py",
]

train_cfg = dict(max_epochs=10, val_interval=10)
