site_name: graphdet
site_description: Turn 2D and 3D images of roads and vessels into spatial graphs
site_dir: build/site
hooks: [docs/site_hooks.py]
watch: [configs, CHANGELOG.md]
exclude_docs: |
  *.py
  !/projects/**/*.py
  __pycache__/

theme:
  name: material
  font: false # no requests to a font server
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight, search.suggest]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # the same anchors as on GitHub

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Getting started:
      - install.md
      - walkthrough.md
      - troubleshooting.md
  - From images to measurements:
      - whole-images.md
      - classes.md
      - roads.md
      - masks.md
      - measurements.md
      - study.md
      - viewing.md
      - editing.md
  - Training:
      - data.md
      - transfer.md
      - training.md
      - configs.md
      - extending.md
      - projects/example_plugin/README.md
  - Models:
      - model-zoo.md
      - graphdet/weights/README.md
      - configs/bundled/README.md
      - configs/tracer/README.md
      - configs/skeletonizer/README.md
      - configs/compact/README.md
      - configs/relationformer/README.md
      - configs/vesselformer/README.md
      - configs/cross_domain/README.md
      - papers.md
  - Reference:
      - commands.md
      - api.md
      - images.md
      - graphs.md
      - formats.md
      - metrics.md
      - performance.md
      - gpu.md
  - Development:
      - contributing.md
      - architecture.md
      - CHANGELOG.md
