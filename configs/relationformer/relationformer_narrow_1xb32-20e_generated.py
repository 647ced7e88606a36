# The published architecture, narrowed for a CPU. Its data is `graphdet synth vessels-2d`.
_base_ = [
    "../_base_/models/relationformer_r101.py",
    "../_base_/datasets/paper.py",
    "../_base_/schedules/narrow.py",
    "../_base_/default_runtime.py",
]

transformer = dict(heads=4, ffn_dims=192, dropout=0.0)
untrained = dict(pretrained=None, frozen_stages=-1, frozen_norm=False)
model = dict(
    patch_size=(64, 64),
    in_channels=1,
    embed_dims=96,
    object_tokens=40,
    backbone=dict(depth=18, widths=(24, 48, 64, 96), blocks=(1, 1, 1, 1), **untrained),
    neck=dict(groups=8),
    encoder=dict(layers=1, **transformer),
    decoder=dict(layers=3, **transformer),
)
train_dataloader = dict(num_workers=0, persistent_workers=False, sampler=dict(num_samples=16000))
