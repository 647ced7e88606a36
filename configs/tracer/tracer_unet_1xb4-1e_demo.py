# What `graphdet demo` trains.
_base_ = "tracer_unet_1xb8-10e_2d.py"

train_dataloader = dict(batch_size=4)
train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
custom_hooks = [dict(type="ProgressHook")]
