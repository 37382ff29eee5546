site_name: mlx
site_description: Multi-label classification for images, texts and tables, on PyTorch
theme: readthedocs
extra_css: [site.css]
use_directory_urls: false  # The built pages then also open from a folder.
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Tutorials: [tutorials/tickets.md, tutorials/images.md, tutorials/no_labels.md, tutorials/life.md, tutorials/notebook.md]
  - Data: [data.md, checks.md, structure.md, inputs.md, few_labels.md, labelling.md]
  - Training: [training.md, best.md, fine_tuning.md, heads.md, scale.md]
  - Using a model: [decisions.md, given_labels.md, metrics.md, explain.md, deployment.md, after_launch.md]
  - Your own code: [python.md, extending.md, architecture.md]
  - measurements.md
  - Reference: [reference/api.md, reference/settings.md, reference/components.md]
