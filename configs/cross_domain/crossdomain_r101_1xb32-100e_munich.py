_base_ = "crossdomain_r101_1xb32-100e_agadez.py"

data_root = "data/munich"
train_dataloader = dict(sampler=dict(num_samples=440))
