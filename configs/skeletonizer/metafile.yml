Collections:
- Name: Skeletonizer
  README: configs/skeletonizer/README.md
Models:
- Name: skeletonizer_unet_1xb2-10e_3d
  In Collection: Skeletonizer
  Config: configs/skeletonizer/skeletonizer_unet_1xb2-10e_3d.py
  Results:
  - Task: Image to graph
    Dataset: Simulated vessel tree
    Metrics:
      Node mAP: 0.425
      Edge mAP: 0.519
- Name: skeletonizer_unet_1xb8-10e_2d
  In Collection: Skeletonizer
  Config: configs/skeletonizer/skeletonizer_unet_1xb8-10e_2d.py
  Results:
  - Task: Image to graph
    Dataset: VessMAP
    Metrics:
      Node mAP: 0.326
      Edge mAP: 0.266
