_base_ = [
    "../_base_/models/compact.py",
    "../_base_/datasets/folder.py",
    "../_base_/schedules/compact.py",
    "../_base_/default_runtime.py",
]

model = dict(
    patch_size=(64, 64, 64),
    object_tokens=64,
    max_pairs=512,
    graph_threshold=0.2,
    backbone=dict(widths=(16, 32, 64, 96), blocks=(0, 1, 1, 1)),
)
train_dataloader = dict(batch_size=2, sampler=dict(num_samples=640))
val_dataloader = dict(batch_size=2)
test_dataloader = dict(batch_size=2)
