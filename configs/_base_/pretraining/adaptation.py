# The cross-domain paper's method: source and target in every batch, aligned by domain classifiers.
source_root = "data/us-cities"
pretraining = dict(
    method=dict(type="DomainAdaptation", image_level=True, graph_level=True, consistency=True),
    train_dataloader=dict(
        drop_last=True,
        sampler=dict(type="TwoDomainSampler"),
        dataset=dict(type="TwoDomainDataset"),
    ),
    default_hooks=dict(
        alpha=dict(type="AlphaScheduleHook", maximum=1.0),
        similarity=dict(type="DomainSimilarityHook", interval=50),
    ),
)
