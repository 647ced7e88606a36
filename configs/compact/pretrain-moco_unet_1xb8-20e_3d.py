_base_ = ["compact_unet_1xb2-20e_3d.py", "../_base_/pretraining/moco_3d.py"]

pretraining = dict(method=dict(hidden_dims=256, embed_dims=64, pool_tokens=True))
# A patch needs others to be told apart from, and passes the network four times.
train_dataloader = dict(batch_size=8, sampler=dict(num_samples=320))
