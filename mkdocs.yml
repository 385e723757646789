site_name: svmqp
site_description: Support vector machines, solved to a verified optimum
use_directory_urls: false
exclude_docs: site/*.py
hooks: [docs/site/hooks.py]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy]

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}

nav:
  - Getting started:
      - index.md
  - Guides:
      - guides/primal-and-dual.md
      - guides/own-machine.md
      - guides/tuning.md
      - guides/validate-a-solver.md
      - guides/command-line.md
      - guides/gallery.md
  - Mathematics:
      - mathematics/symbols.md
      - mathematics/classifier.md
      - mathematics/machines.md
      - mathematics/check.md
      - mathematics/general-solver.md
      - mathematics/proofs.md
  - Reference:
      - reference/index.md
      - Problems:
          - reference/solving.md
          - reference/kernels.md
          - reference/machines.md
          - reference/models.md
          - reference/estimators.md
      - Judging a solver:
          - reference/audits.md
          - reference/fitted-models.md
          - reference/test-kit.md
          - reference/traces.md
      - Nearby problems:
          - reference/tuning.md
          - reference/leave-one-out.md
          - reference/derivatives.md
          - reference/path.md
      - Commands and files:
          - reference/command-line.md
          - reference/data.md
          - reference/model-files.md
          - reference/saved.md
      - Functions and classes:
          - api/svmqp.md
          - api/results.md
          - api/svmqp.machines.md
          - api/svmqp.estimators.md
          - api/svmqp.testing.md
          - api/svmqp.plots.md
      - reference/benchmarks.md
      - CHANGELOG.md
      - contributing.md
