Collections:
- Name: Compact Relationformer
  README: configs/compact/README.md
Models:
- Name: compact_unet_1xb2-20e_3d
  In Collection: Compact Relationformer
  Config: configs/compact/compact_unet_1xb2-20e_3d.py
  Results:
  - Task: Image to graph
    Dataset: Simulated vessel tree
    Metrics:
      Node mAP: 0.382
      Edge mAP: 0.442
- Name: compact_unet_1xb8-1e_demo
  In Collection: Compact Relationformer
  Config: configs/compact/compact_unet_1xb8-1e_demo.py
- Name: compact_unet_1xb8-20e_2d
  In Collection: Compact Relationformer
  Config: configs/compact/compact_unet_1xb8-20e_2d.py
  Results:
  - Task: Image to graph
    Dataset: VessMAP
    Metrics:
      Node mAP: 0.615
      Edge mAP: 0.494
- Name: pretrain-adaptation_unet_1xb2-20e_3d
  In Collection: Compact Relationformer
  Config: configs/compact/pretrain-adaptation_unet_1xb2-20e_3d.py
- Name: pretrain-adaptation_unet_1xb8-20e_2d
  In Collection: Compact Relationformer
  Config: configs/compact/pretrain-adaptation_unet_1xb8-20e_2d.py
- Name: pretrain-moco_unet_1xb8-20e_2d
  In Collection: Compact Relationformer
  Config: configs/compact/pretrain-moco_unet_1xb8-20e_2d.py
- Name: pretrain-moco_unet_1xb8-20e_3d
  In Collection: Compact Relationformer
  Config: configs/compact/pretrain-moco_unet_1xb8-20e_3d.py
- Name: pretrain-projection_unet_1xb2-20e_3d
  In Collection: Compact Relationformer
  Config: configs/compact/pretrain-projection_unet_1xb2-20e_3d.py
- Name: pretrain-supervised_unet_1xb8-20e_2d
  In Collection: Compact Relationformer
  Config: configs/compact/pretrain-supervised_unet_1xb8-20e_2d.py
