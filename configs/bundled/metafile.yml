Collections:
- Name: Bundled models
  README: configs/bundled/README.md
Models:
- Name: dense_unet_1xb12_vessels-2d
  In Collection: Bundled models
  Config: configs/bundled/dense_unet_1xb12_vessels-2d.py
- Name: dense_unet_1xb4_vessels-3d
  In Collection: Bundled models
  Config: configs/bundled/dense_unet_1xb4_vessels-3d.py
- Name: refine_unet_1xb4_vessels-3d
  In Collection: Bundled models
  Config: configs/bundled/refine_unet_1xb4_vessels-3d.py
  Weights: graphdet/weights/vessels-3d.safetensors
  Results:
  - Task: Image to graph
    Dataset: Micro-CT of cortex
    Metrics:
      F1: 0.94
- Name: refine_unet_1xb8_vessels-2d
  In Collection: Bundled models
  Config: configs/bundled/refine_unet_1xb8_vessels-2d.py
  Weights: graphdet/weights/vessels-2d.safetensors
  Results:
  - Task: Image to graph
    Dataset: VessMAP
    Metrics:
      Centreline F1: 0.946
- Name: refine_unet_1xb8_artery-vein
  In Collection: Bundled models
  Config: configs/bundled/refine_unet_1xb8_artery-vein.py
  Weights: graphdet/weights/artery-vein.safetensors
- Name: refine_unet_1xb8_roads
  In Collection: Bundled models
  Config: configs/bundled/refine_unet_1xb8_roads.py
  Weights: graphdet/weights/roads.safetensors
