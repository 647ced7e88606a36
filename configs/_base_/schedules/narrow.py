# For narrow copies of the papers' models, whose training takes under an hour on a recent CPU.
_base_ = "compact.py"

train_cfg = dict(max_epochs=20, val_interval=5)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
