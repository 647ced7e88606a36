_base_ = "crossdomain_seresnet_1xb32-100e_synth-mri.py"

data_root = "data/microscopy"
model = dict(patch_size=(50, 50, 50))
# These graphs are not pruned.
train_dataloader = dict(dataset=dict(pipeline=[*_base_.train_pipeline[:2], dict(type="PackGraphInputs")]))
val_dataloader = dict(dataset=dict(pipeline=[dict(type="CropPatch"), dict(type="PackGraphInputs")]))
test_dataloader = val_dataloader
