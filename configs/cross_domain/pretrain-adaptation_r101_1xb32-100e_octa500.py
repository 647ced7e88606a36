_base_ = ["crossdomain_r101_1xb32-100e_octa500.py", "../_base_/pretraining/adaptation.py"]

train_dataloader = dict(sampler=dict(num_samples=2 * 99200))
