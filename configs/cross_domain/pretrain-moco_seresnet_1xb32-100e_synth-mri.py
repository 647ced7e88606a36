_base_ = ["crossdomain_seresnet_1xb32-100e_synth-mri.py", "../_base_/pretraining/moco_3d.py"]

train_dataloader = dict(sampler=dict(num_samples=80000))
