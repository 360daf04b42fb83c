site_name: lpdip
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions: [tables, fenced_code]
validation: # `mkdocs build --strict` fails on any warning
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Guides:
      - guide/start.md
      - guide/photographers.md
      - guide/astronomers.md
      - guide/microscopists.md
      - guide/engineers.md
      - guide/demosaicing.md
      - guide/denoising.md
      - guide/restoring.md
      - guide/merging.md
      - guide/options.md
      - guide/sensors.md
      - guide/noise.md
      - guide/tvp.md
      - guide/learning.md
      - guide/vdip.md
      - guide/training.md
      - guide/nn.md
      - guide/commands.md
      - guide/napari.md
      - guide/files.md
      - guide/large.md
      - guide/cameras.md
      - guide/metrics.md
      - guide/gpu.md
  - Reference:
      - lpdip: reference/lpdip.md
      - lpdip.operators: reference/operators.md
      - lpdip.sensor: reference/sensor.md
      - lpdip.tv: reference/tv.md
      - lpdip.io: reference/io.md
      - lpdip.metrics: reference/metrics.md
      - lpdip.nn: reference/nn.md
      - lpdip.training: reference/training.md
      - Interfaces: reference/interfaces.md
      - Command-line options: reference/commands.md
  - Internals:
      - internals/architecture.md
      - internals/equations.md
      - internals/properties.md
      - internals/extending.md
      - internals/contributing.md
      - internals/network.md
      - internals/deconvolution.md
      - internals/prior.md
      - internals/tv.md
      - internals/noise.md
      - internals/merging.md
      - internals/kernels.md
      - internals/gpu.md
  - Results:
      - results/README.md
      - results/network.md
      - results/deconvolution.md
      - results/measuring.md
      - results/noise.md
      - results/preparation.md
      - results/merging.md
      - results/tvp.md
      - results/learning.md
      - results/papers.md
      - results/speed.md
      - results/large.md
      - results/systems.md
      - results/gpu.md
