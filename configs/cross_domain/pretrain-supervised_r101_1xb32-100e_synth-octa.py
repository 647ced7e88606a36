_base_ = ["crossdomain_r101_1xb32-100e_synth-octa.py", "../_base_/pretraining/source_only.py"]

model = dict(edge_loss=dict(_delete_=True, type="FixedCountEdgeLoss", max_pairs=80, weight=5.0))
train_dataloader = dict(sampler=dict(num_samples=99200))
