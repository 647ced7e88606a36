_base_ = "crossdomain_r101_1xb32-100e_agadez.py"

data_root = "data/synth-octa"
model = dict(in_channels=1, relation_tokens=5)
train_dataloader = dict(sampler=dict(num_samples=480))
