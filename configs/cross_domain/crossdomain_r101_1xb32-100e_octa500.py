_base_ = "crossdomain_r101_1xb32-100e_agadez.py"

data_root = "data/octa500"
model = dict(in_channels=1)
train_dataloader = dict(sampler=dict(num_samples=1600))
