site_name: c10
site_description: A small, fast tensor core with PyTorch's API and gradients
site_dir: build/site
use_directory_urls: false # so that all but the search works straight from the folder
hooks: [tools/manual/hooks.py]
extra_css: [style.css]
plugins:
  - search: { separator: '[\s\-,.:=()\[\]"`/]+' } # so that Conv2d finds nn.Conv2d

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - sane_lists
  - toc: { permalink: true, toc_depth: 3 }

# The hooks add README.md as index.md, the other pages of the root, and the API's pages.
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Move from PyTorch: pytorch.md
      - Speed up a loop: speed.md
      - Run a pretrained model: pretrained.md
      - Use a GPU: gpu.md
      - Deploy: deploy.md
      - Write a backend: backends.md
      - Extend c10: extending.md
  - Topics:
      - autograd.md
      - nn.md
      - graphs.md
      - interop.md
      - random.md
      - pointwise.md
      - indexing.md
      - Products and threads: products.md
      - complex.md
      - fft.md
      - Unsigned and 8-bit dtypes: dtypes.md
      - memory.md
      - performance.md
  - API reference:
      - All ops, A to Z: ops.md
      - saved-ops.md
  - Internals:
      - architecture.md
      - declaring-ops.md
      - CONTRIBUTING.md
      - CHANGELOG.md
