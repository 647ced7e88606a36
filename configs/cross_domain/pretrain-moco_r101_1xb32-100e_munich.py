_base_ = ["crossdomain_r101_1xb32-100e_munich.py", "../_base_/pretraining/moco_2d.py"]

train_dataloader = dict(sampler=dict(num_samples=124000))
