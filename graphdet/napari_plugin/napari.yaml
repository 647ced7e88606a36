name: graphdet
display_name: graphdet
categories: [Annotation, Segmentation, Measurement]
contributions:
  commands:
    - id: graphdet.read_graph
      title: Open a graph
      python_name: graphdet.napari_plugin.files:get_graph_reader
    - id: graphdet.read_image
      title: Open an image with its spacing
      python_name: graphdet.napari_plugin.files:get_image_reader
    - id: graphdet.write_graph
      title: Save a graph
      python_name: graphdet.napari_plugin.files:write_layer
    - id: graphdet.panel
      title: Trace and correct
      python_name: graphdet.napari_plugin.panel:GraphPanel
  readers:
    - command: graphdet.read_graph
      filename_patterns:
        ["*.json", "*.vtp", "*.vtk", "*.graphml", "*.csv", "*.swc", "*.geojson", "*.gpkg", "*.shp", "*.shp.zip",
         "*.osm", "*.osm.bz2", "*.osm.gz", "*.osm.pbf", "*.p", "*.pickle", "*.pkl", "*.vvg", "*.vvg.gz"]
    - command: graphdet.read_image
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.lsm", "*.jpg", "*.jpeg", "*.jp2", "*.vrt", "*.nii", "*.nii.gz", "*.mha", "*.mhd",
         "*.nrrd", "*.nhdr", "*.dcm", "*.zarr", "*.zarr.zip", "*.nd2", "*.czi", "*.lif", "*.ims", "*.h5", "*.hdf5",
         "*.mrc", "*.map", "*.rec"]
  writers:
    - command: graphdet.write_graph
      display_name: graph
      layer_types: [vectors]
      filename_extensions: [.json, .vtp, .vtk, .graphml, .csv, .swc, .geojson, .gpkg]
  widgets:
    - command: graphdet.panel
      display_name: Trace and correct
