name: lpdip
display_name: lpdip
contributions:
  commands:
    - id: lpdip.restore
      title: Denoise or deconvolve
      python_name: lpdip.viewer.panel:Panel
  widgets:
    - command: lpdip.restore
      display_name: Denoise or deconvolve
