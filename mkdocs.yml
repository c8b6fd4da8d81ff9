site_name: feasym
site_description: Map where a controller can be trusted.
site_dir: build/site
use_directory_urls: false  # so that the pages open from a folder, with no server
exclude_docs: |
  draw.py

theme:
  name: readthedocs
  highlightjs: false  # it comes from a CDN; Pygments colours the code instead
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - codehilite: { guess_lang: false, noclasses: true }
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Gallery: gallery.md
  - Models:
      - Plants: plants.md
      - Practical features: practical-features.md
  - Safety:
      - Maps: maps.md
      - Solving the MPC: mpc.md
      - The largest EFR: largest-efr.md
      - The safety filter: safety-filter.md
      - The predictive filter: predictive-filter.md
      - Proofs: proofs.md
  - Optimal policies:
      - Constrained policies: constrained.md
      - HJB: hjb.md
      - Learning from logs: learning-from-logs.md
      - Consensus: consensus.md
  - Handing over:
      - Code generation: code-generation.md
      - Deployment: deployment.md
      - Reports: report.md
      - Other tools: ecosystem.md
  - Reference:
      - The model file: model-file.md
      - The command line: command-line.md
      - Python API: api.md
      - Saved files: files.md
      - Limits: limits.md
  - Background:
      - The Bias-PI paper: bias-pi-paper.md
      - The consensus paper: consensus-paper.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
