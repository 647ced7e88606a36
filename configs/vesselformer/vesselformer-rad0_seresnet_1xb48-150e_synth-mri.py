_base_ = "vesselformer_seresnet_1xb48-150e_synth-mri.py"

model = dict(radius_tokens=0)
