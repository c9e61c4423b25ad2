site_name: Sojourn
site_description: Reinforcement learning for actions that take time
use_directory_urls: false # so that the site can be read from a disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/mkdocs_hooks.py] # the home page and the menu come from README.md
watch: [README.md, src]
extra_css: [style.css]

theme:
  name: material
  font: false # else it fetches fonts from the network
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme)"
      toggle: {icon: material/brightness-auto, name: Switch to light}
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/brightness-7, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/brightness-4, name: Follow the system}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            members: false # docs/api.md lists those that are public
            group_by_category: false
            heading_level: 3
            show_root_heading: true
            show_if_no_docstring: true
            show_bases: false
            show_source: false
            show_overloads: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
