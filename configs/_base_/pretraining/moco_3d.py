_base_ = "moco_2d.py"

view = [
    dict(type="RandomApply", prob=0.2, transforms=[dict(type="RandomIntensity", contrast=1, brightness=0, noise=0.5)]),
    dict(type="RandomApply", prob=0.1, transforms=[dict(type="RandomBlur", sigma=(0.25, 1.5))]),
]
pretraining = dict(train_dataloader=dict(dataset=dict(views=[view, view])))
