Collections:
- Name: Cross-domain transfer
  README: configs/cross_domain/README.md
  Paper:
    Title: Cross-domain and Cross-dimension Learning for Image-to-Graph Transformers
Models:
- Name: crossdomain_r101_1xb32-100e_agadez
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/crossdomain_r101_1xb32-100e_agadez.py
- Name: crossdomain_r101_1xb32-100e_munich
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/crossdomain_r101_1xb32-100e_munich.py
- Name: crossdomain_r101_1xb32-100e_octa500
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/crossdomain_r101_1xb32-100e_octa500.py
- Name: crossdomain_r101_1xb32-100e_synth-octa
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/crossdomain_r101_1xb32-100e_synth-octa.py
- Name: crossdomain_seresnet_1xb32-100e_microscopy
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/crossdomain_seresnet_1xb32-100e_microscopy.py
- Name: crossdomain_seresnet_1xb32-100e_synth-mri
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/crossdomain_seresnet_1xb32-100e_synth-mri.py
- Name: pretrain-adaptation_r101_1xb32-100e_agadez
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-adaptation_r101_1xb32-100e_agadez.py
- Name: pretrain-adaptation_r101_1xb32-100e_munich
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-adaptation_r101_1xb32-100e_munich.py
- Name: pretrain-adaptation_r101_1xb32-100e_octa500
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-adaptation_r101_1xb32-100e_octa500.py
- Name: pretrain-adaptation_r101_1xb32-100e_synth-octa
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-adaptation_r101_1xb32-100e_synth-octa.py
- Name: pretrain-adaptation_seresnet_1xb32-100e_microscopy
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-adaptation_seresnet_1xb32-100e_microscopy.py
- Name: pretrain-adaptation_seresnet_1xb32-100e_octa-to-microscopy
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-adaptation_seresnet_1xb32-100e_octa-to-microscopy.py
- Name: pretrain-adaptation_seresnet_1xb32-100e_synth-mri
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-adaptation_seresnet_1xb32-100e_synth-mri.py
- Name: pretrain-moco_r101_1xb32-100e_agadez
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-moco_r101_1xb32-100e_agadez.py
- Name: pretrain-moco_r101_1xb32-100e_munich
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-moco_r101_1xb32-100e_munich.py
- Name: pretrain-moco_r101_1xb32-100e_octa500
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-moco_r101_1xb32-100e_octa500.py
- Name: pretrain-moco_r101_1xb32-100e_synth-octa
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-moco_r101_1xb32-100e_synth-octa.py
- Name: pretrain-moco_seresnet_1xb32-100e_microscopy
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-moco_seresnet_1xb32-100e_microscopy.py
- Name: pretrain-moco_seresnet_1xb32-100e_synth-mri
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-moco_seresnet_1xb32-100e_synth-mri.py
- Name: pretrain-projection_seresnet_1xb32-100e_microscopy
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-projection_seresnet_1xb32-100e_microscopy.py
- Name: pretrain-projection_seresnet_1xb32-100e_synth-mri
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-projection_seresnet_1xb32-100e_synth-mri.py
- Name: pretrain-supervised_r101_1xb32-100e_agadez
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-supervised_r101_1xb32-100e_agadez.py
- Name: pretrain-supervised_r101_1xb32-100e_munich
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-supervised_r101_1xb32-100e_munich.py
- Name: pretrain-supervised_r101_1xb32-100e_octa500
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-supervised_r101_1xb32-100e_octa500.py
- Name: pretrain-supervised_r101_1xb32-100e_synth-octa
  In Collection: Cross-domain transfer
  Config: configs/cross_domain/pretrain-supervised_r101_1xb32-100e_synth-octa.py
