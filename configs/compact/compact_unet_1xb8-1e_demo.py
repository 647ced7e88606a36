# A smaller model on smaller patches, for a trial of a minute or two.
_base_ = [
    "../_base_/models/compact.py",
    "../_base_/datasets/folder.py",
    "../_base_/schedules/compact.py",
    "../_base_/default_runtime.py",
]

model = dict(
    patch_size=(64, 64),
    embed_dims=72,
    object_tokens=32,
    backbone=dict(widths=(32, 48, 64), blocks=(0, 1, 1)),
    decoder=dict(layers=2, ffn_dims=128, locality=32.0),
    radius_loss=dict(weight=1.0),
)
train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
custom_hooks = [dict(type="ProgressHook")]
