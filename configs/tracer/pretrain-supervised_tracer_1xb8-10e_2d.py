_base_ = ["tracer_unet_1xb8-10e_2d.py", "../_base_/pretraining/compact_source.py"]

# The bundled model's own scenes and a low rate, or it would forget what it knows.
pretraining = dict(
    train_dataloader=dict(dataset=dict(generated="varied-2d")), optim_wrapper=dict(optimizer=dict(lr=3e-4))
)
