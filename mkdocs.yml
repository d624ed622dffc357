site_name: torchseg-metrics
theme:
  name: readthedocs
extra_css:
  - style.css
nav:
  - index.md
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
