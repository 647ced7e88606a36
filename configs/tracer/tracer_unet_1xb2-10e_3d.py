_base_ = ["../skeletonizer/skeletonizer_unet_1xb2-10e_3d.py", "../_base_/models/tracer.py"]

model = dict(_base_.tracer, thresholds=dict(min_spur=4, speck=2))
load_from = "vessels-3d"
