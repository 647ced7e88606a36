# For images whose colour matters.
_base_ = "tracer_unet_1xb8-10e_2d.py"

model = dict(in_channels=3)
