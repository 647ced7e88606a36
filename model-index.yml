Import:
- configs/tracer/metafile.yml
- configs/bundled/metafile.yml
- configs/skeletonizer/metafile.yml
- configs/compact/metafile.yml
- configs/relationformer/metafile.yml
- configs/vesselformer/metafile.yml
- configs/cross_domain/metafile.yml
