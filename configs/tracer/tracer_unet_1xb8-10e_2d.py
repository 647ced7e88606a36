_base_ = ["../skeletonizer/skeletonizer_unet_1xb8-10e_2d.py", "../_base_/models/tracer.py"]

model = _base_.tracer
load_from = "vessels-2d"
