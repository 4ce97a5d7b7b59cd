site_name: sandbox-launcher
site_dir: build/manual
use_directory_urls: false # so that the pages also open from a folder
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: mkdocs
  highlightjs: false # it would be loaded from another server
plugins: [search]
markdown_extensions:
  - toc: {permalink: "#"}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Concepts: concepts.md
  - Recipes:
      - recipes/sbatch.md
      - recipes/uv.md
      - recipes/files.md
      - recipes/caches.md
      - recipes/sweeps.md
      - recipes/checkpoints.md
      - recipes/benchmarks.md
      - recipes/reuse.md
      - recipes/hang.md
      - recipes/tensorboard.md
      - recipes/debug.md
      - recipes/ci.md
      - recipes/private-registry.md
      - recipes/offline.md
      - troubleshooting.md
  - Reference:
      - cli.md
      - commands.md
      - configuration.md
      - tasks.md
      - clusters.md
      - runtimes.md
      - evaluation.md
      - ready-tasks.md
      - reuse.md
      - holds.md
      - live.md
      - python.md
      - guarantees.md
      - performance.md
  - Other launchers:
      - switching.md
      - nel.md
      - nemo.md
  - Contributing:
      - architecture.md
      - records.md
      - testing.md
