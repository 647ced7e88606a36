# A dataset directory. Datasets take `data_root` from here, and their patch size and channels from the model.
data_root = "data"

train_pipeline = [
    dict(type="RandomCropPatch"),
    dict(type="RandomOrientation"),
    dict(type="RandomIntensity"),
    dict(type="PackGraphInputs"),
]
test_pipeline = [dict(type="CropPatch"), dict(type="PackGraphInputs")]

train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="PatchSampler", num_samples=2000),
    dataset=dict(type="GraphDataset", split="train", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="GraphDataset", split="val", pipeline=test_pipeline),
)
test_dataloader = dict(val_dataloader, dataset=dict(type="GraphDataset", split="test", pipeline=test_pipeline))

val_evaluator = dict(type="GraphMetric", metric=["detection"])
test_evaluator = dict(type="GraphMetric")
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
