_base_ = [
    "../_base_/models/crossdomain_r101.py",
    "../_base_/datasets/paper.py",
    "../_base_/schedules/step_100e.py",
    "../_base_/default_runtime.py",
]

data_root = "data/agadez"
train_dataloader = dict(sampler=dict(num_samples=480))
