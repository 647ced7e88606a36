# Fine-tunes the bundled model `roads` on georeferenced tiles.
_base_ = "tracer_unet_1xb8-10e_rgb.py"

load_from = "roads"
model = dict(
    gap=48,
    cover_loss=None,
    overpass_head=dict(type="OverpassHead"),
    batch_augments=[
        dict(type="RandomCanopy", prob=0.2),
        dict(type="RandomCastShadows", prob=0.2),
        dict(type="RandomPadding", prob=0.05),
    ],
    test_cfg=dict(spacing=(1.0, 1.0), unit="m"),  # the resolution at which the weights were trained
)
