# What turns a U-Net config into a tracer's: `model = _base_.tracer` lays this over the U-Net.
tracer = dict(
    type="Tracer",
    judge=dict(type="GraphJudge"),
    heatmap_loss=dict(type="HeatmapLoss", weight=0.25, offset_weight=0.15),
    judge_loss=dict(type="JudgeLoss"),
)
