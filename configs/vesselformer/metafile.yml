Collections:
- Name: Vesselformer
  README: configs/vesselformer/README.md
  Paper:
    Title: 'Vesselformer: Towards Complete 3D Vessel Graph Generation from Images'
Models:
- Name: vesselformer-rad0_seresnet_1xb48-150e_synth-mri
  In Collection: Vesselformer
  Config: configs/vesselformer/vesselformer-rad0_seresnet_1xb48-150e_synth-mri.py
- Name: vesselformer-rad2_seresnet_1xb48-150e_synth-mri
  In Collection: Vesselformer
  Config: configs/vesselformer/vesselformer-rad2_seresnet_1xb48-150e_synth-mri.py
- Name: vesselformer_narrow_1xb32-20e_generated
  In Collection: Vesselformer
  Config: configs/vesselformer/vesselformer_narrow_1xb32-20e_generated.py
  Results:
  - Task: Image to graph
    Dataset: Generated 3D vessels
    Metrics:
      Node mAP: 0.379
      Edge mAP: 0.435
- Name: vesselformer_seresnet_1xb48-150e_synth-mri
  In Collection: Vesselformer
  Config: configs/vesselformer/vesselformer_seresnet_1xb48-150e_synth-mri.py
