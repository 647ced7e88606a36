_base_ = ["tracer_unet_1xb8-10e_2d.py", "../_base_/pretraining/compact_adaptation.py"]
