# Classifiers in proportion to a compact model. Its batches are too small for batch norm over one vector a patch.
_base_ = ["adaptation.py", "compact_common.py"]

source_root = None
pretraining = dict(
    method=dict(hidden_dims=(64, 64), batch_norm=False, pool_tokens=True),
    train_dataloader=dict(dataset=_base_.source_options),
    default_hooks=dict(alpha=dict(maximum=0.05)),
)
