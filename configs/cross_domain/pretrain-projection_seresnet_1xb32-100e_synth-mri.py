_base_ = ["crossdomain_seresnet_1xb32-100e_synth-mri.py", "../_base_/pretraining/source_only.py"]

train_dataloader = dict(sampler=dict(num_samples=99200))
