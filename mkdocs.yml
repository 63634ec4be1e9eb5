site_name: agentguard
strict: true
use_directory_urls: false
hooks: [scripts/site_layout.py]

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [docs/site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., envs, integrations]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}

nav:
  - Home: README.md
  - docs/quickstart.md
  - docs/ideas.md
  - docs/peers.md
  - Guard an agent:
      - LangGraph: docs/langgraph.md
      - OpenAI Agents SDK: docs/openai-agents.md
      - Pydantic AI: docs/pydantic-ai.md
      - A client or the proxy: docs/openai.md
      - Your own loop: docs/guard.md
  - Put it in production:
      - docs/rules.md
      - docs/enforcing.md
      - docs/dashboard.md
      - docs/report.md
      - docs/hosts.md
  - Improve the agent:
      - docs/analysis.md
      - docs/goals.md
      - docs/cases.md
      - docs/importing.md
      - docs/environments.md
  - Understand a part:
      - docs/checks.md
      - docs/reviews.md
      - docs/calibration.md
      - docs/sampling.md
      - docs/models.md
      - docs/settings.md
      - docs/traces.md
  - Reference:
      - docs/reference/settings.md
      - docs/reference/commands.md
      - docs/reference/api.md
      - docs/limits.md
      - CHANGELOG.md
  - Examples:
      - examples/README.md
      - examples/served_agent/README.md
  - Results:
      - docs/results/index.md
      - docs/results/catching.md
      - docs/results/choosing.md
      - docs/results/goals.md
      - docs/results/failures.md
      - docs/results/hosted-speed.md
      - docs/results/local-speed.md
      - docs/results/scale.md
      - docs/results/limits.md
  - Contributing:
      - docs/architecture.md
      - docs/integrations.md
