_base_ = [
    "../_base_/models/relationformer_r101.py",
    "../_base_/datasets/paper.py",
    "../_base_/schedules/step_100e.py",
    "../_base_/default_runtime.py",
]

data_root = "data/us-cities"
train_dataloader = dict(sampler=dict(num_samples=99200))
