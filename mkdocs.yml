site_name: gpulearn
site_description: Learn GPU kernel programming, with or without a GPU

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

extra_css: [lessons.css]
hooks: [src/gpulearn/course/site.py]
watch: [lessons]

markdown_extensions:
  - attr_list
  - md_in_html
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Home: index.md
  - Lessons:
      - 7. A kernel and its threads: lessons/2_numba/07_a_kernel_and_its_threads.md
  - Reference:
      - Commands and notebook calls: usage.md
      - Running any script: run.md
      - Findings: findings.md
      - Profiles and pictures: profile.md
      - What the emulator covers: emulator.md
      - Grading: grading.md
      - Performance: performance.md
  - Contributing:
      - Architecture: architecture.md
      - Writing exercises and lessons: authoring.md
