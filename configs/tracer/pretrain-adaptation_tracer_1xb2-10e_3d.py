_base_ = ["tracer_unet_1xb2-10e_3d.py", "../_base_/pretraining/compact_adaptation.py"]

pretraining = dict(optim_wrapper=dict(optimizer=dict(lr=3e-4)))  # or the bundled model would forget what it knows
