_base_ = [
    "../_base_/models/crossdomain_seresnet.py",
    "../_base_/datasets/paper.py",
    "../_base_/schedules/poly_100e.py",
    "../_base_/default_runtime.py",
]

data_root = "data/synth-mri"
train_dataloader = dict(sampler=dict(num_samples=4000))
optim_wrapper = dict(optimizer=dict(lr=7e-5))
auto_scale_lr = dict(base_batch_size=32)
