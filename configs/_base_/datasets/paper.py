# The papers' patches: over the graph, with straight nodes pruned, and turned only by right angles.
_base_ = "folder.py"

prune_and_pack = [dict(type="PruneStraightNodes", min_angle=160), dict(type="PackGraphInputs")]
train_pipeline = [
    dict(type="RandomCropPatch", on_graph=1.0),
    dict(type="RandomOrientation", mirror=False),
    *prune_and_pack,
]
test_pipeline = [dict(type="CropPatch"), *prune_and_pack]

train_dataloader = dict(
    batch_size=32,
    num_workers=8,
    persistent_workers=True,
    collate_fn=dict(type="graphdet.collate_graphs"),  # pads the graphs in the workers, so that a GPU waits less
    dataset=dict(pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
