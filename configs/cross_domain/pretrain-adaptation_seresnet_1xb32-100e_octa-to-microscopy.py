_base_ = "pretrain-adaptation_seresnet_1xb32-100e_microscopy.py"

source_root = "data/synth-octa"
