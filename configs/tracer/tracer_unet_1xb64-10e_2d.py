# For a GPU with about 16 cores, which load the patches and trace some of them.
_base_ = "tracer_unet_1xb8-10e_2d.py"

model = dict(traced_patches=4, tracing_workers=4)
train_dataloader = dict(batch_size=64, num_workers=10, persistent_workers=True, sampler=dict(num_samples=12800))
