Collections:
- Name: Relationformer
  README: configs/relationformer/README.md
  Paper:
    Title: 'Relationformer: A Unified Framework for Image-to-Graph Generation'
Models:
- Name: relationformer_narrow_1xb32-20e_generated
  In Collection: Relationformer
  Config: configs/relationformer/relationformer_narrow_1xb32-20e_generated.py
  Results:
  - Task: Image to graph
    Dataset: Generated 2D vessels
    Metrics:
      Node mAP: 0.836
      Edge mAP: 0.809
- Name: relationformer_r101_1xb32-100e_us-cities
  In Collection: Relationformer
  Config: configs/relationformer/relationformer_r101_1xb32-100e_us-cities.py
- Name: relationformer_r18_1xb32-100e_us-cities
  In Collection: Relationformer
  Config: configs/relationformer/relationformer_r18_1xb32-100e_us-cities.py
- Name: relationformer_r50_1xb32-100e_us-cities
  In Collection: Relationformer
  Config: configs/relationformer/relationformer_r50_1xb32-100e_us-cities.py
- Name: relationformer_seresnet_1xb48-100e_synth-mri
  In Collection: Relationformer
  Config: configs/relationformer/relationformer_seresnet_1xb48-100e_synth-mri.py
