_base_ = [
    "../_base_/models/relationformer_seresnet.py",
    "../_base_/datasets/paper.py",
    "../_base_/schedules/poly_100e.py",
    "../_base_/default_runtime.py",
]

data_root = "data/synth-mri"
# An epoch is as long as the authors' 2,000 patches from each of 40 volumes.
train_dataloader = dict(batch_size=48, sampler=dict(num_samples=80000))
