_base_ = ["compact_unet_1xb8-20e_2d.py", "../_base_/pretraining/moco_2d.py"]

pretraining = dict(method=dict(hidden_dims=256, embed_dims=64, pool_tokens=True))
# A patch passes the network four times, so an epoch of the usual duration has fewer.
train_dataloader = dict(sampler=dict(num_samples=800))
