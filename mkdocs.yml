site_name: probcdm
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
validation:
  anchors: warn
nav:
  - index.md
  - data.md
  - command-line.md
  - report.md
  - choosing.md
  - lcdm.md
  - The default prior: priors.md
  - marks.md
  - network.md
  - hiercdf.md
  - tracing.md
  - transition.md
  - engines.md
  - results.md
  - population.md
  - live.md
  - scores.md
  - evidence.md
  - extending.md
  - from-r.md
  - papers.md
  - limits.md
  - figures.md
  - reference.md
