site_name: monai_weaksup
site_description: Train 3D segmentation networks from scribbles, seeds, boxes and priors, as MONAI bundles.
copyright: Research software, not a medical device. Apache-2.0.
use_directory_urls: false # So that the site also opens from a folder.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
not_in_nav: /bundles/
validation: { omitted_files: warn, unrecognized_links: warn, anchors: warn }

theme:
  name: readthedocs
  highlightjs: false # It would come from the internet.
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: { noclasses: true }
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Annotating:
      - Choosing supervision: supervision.md
      - Which scans to annotate: suggest.md
      - 3D Slicer: slicer.md
      - The dataset file: dataset-file.md
      - File formats: formats.md
  - Training:
      - Training and prediction: training.md
      - Unlabelled scans: unlabelled.md
      - Transfer: transfer.md
      - Unreliable labels: noisy-labels.md
      - Few-shot segmentation: few-shot.md
      - Checks and reports: reports.md
      - Evaluation: evaluation.md
  - Deploying:
      - Refused and flagged scans: suitability.md
      - Adaptation: adaptation.md
      - Bundles: bundles.md
      - DICOM pipelines: dicom.md
      - Faults and pipelines: pipelines.md
      - Troubleshooting: troubleshooting.md
  - In your own code:
      - Losses: losses.md
      - The local filter: kernels.md
      - The long-range filter: long-range.md
      - Architecture: architecture.md
      - Contributing: contributing.md
  - Measurements:
      - Benchmarks: benchmarks.md
      - Benchmark data: benchmark-data.md
  - API reference:
      - api/commands.md
      - api/losses.md
      - api/ops.md
      - api/data.md
      - api/plan.md
      - api/io.md
      - api/inference.md
      - api/engines.md
      - api/methods.md
      - api/bundle.md
