# Supervised training on a source that is generated, unless `source_root` names one. It suits the small models.
_base_ = ["source_only.py", "compact_common.py"]

source_root = None
pretraining = dict(train_dataloader=dict(dataset=_base_.source_options))
