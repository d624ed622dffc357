site_name: torchseg-metrics
theme:
  name: readthedocs
  custom_dir: docs/theme
  highlightjs: false  # It would come from the network.
use_directory_urls: false  # So that links work on disk.
hooks:
  - docs/theme/hooks.py
exclude_docs: /theme/
extra_css:
  - style.css
nav:
  - index.md
  - installation.md
  - measures.md
  - objects.md
  - soft-maps.md
  - inputs.md
  - training.md
  - command-line.md
  - benchmarks.md
  - devices.md
  - own-measures.md
  - migrating.md
  - evidence.md
  - performance.md
  - architecture.md
  - api.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - fenced_code
  - codehilite:
      guess_lang: false
      noclasses: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Signatures and their docs are completed on import, from each measure's declaration.
            force_inspection: true
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_attribute_values: false
            members_order: __all__
            merge_init_into_class: true
