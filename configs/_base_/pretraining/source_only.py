# Supervised training on the source alone. For a 3D model, a 2D source is projected.
source_root = "data/us-cities"
pretraining = dict(train_dataloader=dict(dataset=dict(type="SourceDataset")))
