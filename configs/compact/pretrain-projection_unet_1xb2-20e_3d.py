_base_ = ["compact_unet_1xb2-20e_3d.py", "../_base_/pretraining/compact_source.py"]
