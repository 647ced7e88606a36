_base_ = ["crossdomain_seresnet_1xb32-100e_microscopy.py", "../_base_/pretraining/adaptation.py"]

pretraining = dict(method=dict(weight=0.8))
train_dataloader = dict(sampler=dict(num_samples=2 * 99200))
