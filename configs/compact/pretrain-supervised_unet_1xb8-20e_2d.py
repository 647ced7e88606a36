_base_ = ["compact_unet_1xb8-20e_2d.py", "../_base_/pretraining/compact_source.py"]
