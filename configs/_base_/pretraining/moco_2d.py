# MoCo v3 on the images of the target's train split; labels are not read.
jitter = [
    dict(type="RandomApply", prob=0.8, transforms=[dict(type="RandomIntensity", contrast=1.4, brightness=0.4)]),
    dict(type="RandomColour"),
]
blur = [dict(type="RandomBlur", sigma=(0.1, 2.0))]
views = [
    jitter + blur,
    [
        *jitter,
        dict(type="RandomApply", prob=0.1, transforms=blur),
        dict(type="RandomApply", prob=0.2, transforms=[dict(type="Solarize")]),
    ],
]
pretraining = dict(
    method=dict(type="MoCoV3", temperature=0.2, momentum=0.99),
    train_dataloader=dict(drop_last=True, dataset=dict(type="TwoViewDataset", views=views)),
    param_scheduler=dict(_delete_=True, type="WarmupDecayLR", warmup=0.1, cosine=True, by_epoch=False),
    find_unused_parameters=True,  # the heads have no part in the loss
    val_dataloader=None,
    val_cfg=None,
    val_evaluator=None,
)
