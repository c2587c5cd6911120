site_name: gsure-plugins
site_description: Restore one image or volume from that alone
theme:
  name: material
  font: false
nav:
  - index.md
  - photographer.md
  - microscopist.md
  - astronomer.md
  - methods.md
  - volumes.md
  - start.md
  - command-line.md
  - files.md
  - noise.md
  - flaws.md
  - deepinverse.md
  - plugins.md
  - mathematics.md
  - benchmarks.md
  - speed.md
  - gallery.md
  - architecture.md
  - api.md
validation:
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - pymdownx.arithmatex:
      generic: true
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            heading_level: 3
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
