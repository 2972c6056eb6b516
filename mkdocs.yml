site_name: UniLab
site_description: A plugin framework for training robot policies in simulation
strict: true
use_directory_urls: false # so that site/index.html opens without a server
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # so that a page loads nothing from elsewhere
  features: [content.code.copy, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [unilab_core/src, unilab_rl/src, plugins_example/chord/src]
          options:
            filters: ["!^_", "!^test_", "!^model_", "^_(step|reset)_worlds$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - first-policy.md
      - writing-a-task.md
      - your-own-robot.md
      - tuning.md
  - How-to guides:
      - Hands:
          - recordings.md
          - hands-and-arms.md
          - many-recordings.md
          - demonstrations.md
      - Legs:
          - legged-robots.md
          - motion-tracking.md
          - terrain.md
      - Tasks:
          - porting.md
          - environments.md
          - models.md
          - sensors.md
          - randomisation.md
      - Runs:
          - training.md
          - algorithms.md
          - viewer.md
          - datasets-and-videos.md
      - Extending:
          - hooks.md
          - backends.md
  - Explanation:
      - chord.md
      - planning.md
      - residual-learning.md
      - architecture.md
      - comparison.md
  - Reference:
      - configuration.md
      - API:
          - api.md
          - api/tasks.md
          - api/mdp.md
          - api/sim.md
          - api/hooks.md
          - api/trainer.md
          - api/commands.md
      - formats.md
      - performance.md
      - limits.md
      - glossary.md
