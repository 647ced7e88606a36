_base_ = "../relationformer/relationformer_seresnet_1xb48-100e_synth-mri.py"

model = dict(
    radius_tokens=1,
    radius_head=dict(type="RadiusHead"),
    radius_loss=dict(type="RadiusLoss", weight=5.0),
    decoder=dict(skip_last_token=False),
)
train_cfg = dict(max_epochs=150)
param_scheduler = dict(warmup=1 / 150)
