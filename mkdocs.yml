site_name: osr_bench
theme: readthedocs
nav:
  - index.md
  - Use:
      - thesis.md
      - benchmarks.md
      - synthetic.md
      - own-data.md
      - own-model.md
      - predicting.md
      - reports.md
      - clusters.md
      - wandb.md
      - extending.md
  - Reference:
      - api.md
      - configuration.md
      - protocols.md
      - methods.md
      - scorers.md
      - acceleration.md
      - formats.md
  - Measurements:
      - results.md
      - performance.md
  - Development:
      - architecture.md
      - contributing.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
