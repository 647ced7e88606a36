Collections:
- Name: Tracer
  README: configs/tracer/README.md
Models:
- Name: tracer_unet_1xb64-10e_2d
  In Collection: Tracer
  Config: configs/tracer/tracer_unet_1xb64-10e_2d.py
- Name: tracer_unet_1xb8-10e_roads
  In Collection: Tracer
  Config: configs/tracer/tracer_unet_1xb8-10e_roads.py
- Name: pretrain-adaptation_tracer_1xb2-10e_3d
  In Collection: Tracer
  Config: configs/tracer/pretrain-adaptation_tracer_1xb2-10e_3d.py
- Name: pretrain-adaptation_tracer_1xb8-10e_2d
  In Collection: Tracer
  Config: configs/tracer/pretrain-adaptation_tracer_1xb8-10e_2d.py
- Name: pretrain-projection_tracer_1xb2-10e_3d
  In Collection: Tracer
  Config: configs/tracer/pretrain-projection_tracer_1xb2-10e_3d.py
- Name: pretrain-supervised_tracer_1xb8-10e_2d
  In Collection: Tracer
  Config: configs/tracer/pretrain-supervised_tracer_1xb8-10e_2d.py
- Name: tracer_unet_1xb16-22e_varied-2d
  In Collection: Tracer
  Config: configs/tracer/tracer_unet_1xb16-22e_varied-2d.py
- Name: tracer_unet_1xb2-10e_3d
  In Collection: Tracer
  Config: configs/tracer/tracer_unet_1xb2-10e_3d.py
  Results:
  - Task: Image to graph
    Dataset: Simulated vessel tree
    Metrics:
      Node mAP: 0.550
      Edge mAP: 0.633
- Name: tracer_unet_1xb4-1e_demo
  In Collection: Tracer
  Config: configs/tracer/tracer_unet_1xb4-1e_demo.py
- Name: tracer_unet_1xb4-20e_varied-3d
  In Collection: Tracer
  Config: configs/tracer/tracer_unet_1xb4-20e_varied-3d.py
- Name: tracer_unet_1xb8-10e_2d
  In Collection: Tracer
  Config: configs/tracer/tracer_unet_1xb8-10e_2d.py
  Results:
  - Task: Image to graph
    Dataset: VessMAP
    Metrics:
      Node mAP: 0.607
      Edge mAP: 0.524
- Name: tracer_unet_1xb8-10e_rgb
  In Collection: Tracer
  Config: configs/tracer/tracer_unet_1xb8-10e_rgb.py
  Results:
  - Task: Image to graph
    Dataset: Massachusetts Roads
    Metrics:
      Node mAP: 0.396
      Edge mAP: 0.297
