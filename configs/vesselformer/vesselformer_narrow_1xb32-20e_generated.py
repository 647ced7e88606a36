# The published architecture, narrowed for a CPU. Its data is `graphdet synth vessels-3d`.
_base_ = [
    "../_base_/models/relationformer_seresnet.py",
    "../_base_/datasets/paper.py",
    "../_base_/schedules/narrow.py",
    "../_base_/default_runtime.py",
]

transformer = dict(ffn_dims=192)
model = dict(
    patch_size=(32, 32, 32),
    embed_dims=96,
    object_tokens=32,
    # The transformer reads 4³ cells. From the paper's 2³, so narrow a model locates its nodes too coarsely.
    backbone=dict(widths=(24, 64), blocks=(1, 1), out_indices=(1,), stem_kernel=5, se_reduction=4),
    queries=dict(learn_content=True),
    encoder=dict(layers=1, **transformer),
    decoder=dict(layers=3, skip_last_token=False, **transformer),
    node_loss=dict(l1_weight=5.0, giou_weight=2.0),
    radius_tokens=1,
    radius_head=dict(type="RadiusHead"),
    radius_loss=dict(type="RadiusLoss", weight=1.0),
)
train_dataloader = dict(num_workers=0, persistent_workers=False, sampler=dict(num_samples=12800))
