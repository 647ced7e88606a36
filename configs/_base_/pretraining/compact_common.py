# What the small models' strategies share. The values were chosen on `val`; see docs/transfer.md.
fine_tuning = dict(train_cfg=dict(max_epochs=2), optim_wrapper=dict(optimizer=dict(lr=1e-3)))

# For a 3D model: slabs as thick as a vessel, at several scales and in noise, look most like a recorded volume.
source_options = dict(projection=dict(thickness=3.5, slabs=3, noise=1.0, zoom=(0.6, 1.6)), flat_patch_size=(96, 96))
