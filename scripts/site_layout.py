"""A MkDocs hook that lays the site out like the repository, so that one link works in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
SHOWN = ["README.md", "CHANGELOG.md", "docs/**/*.*", "examples/**/*.*"]
SUFFIXES = {".md", ".css", ".png", ".svg", ".py", ".toml"}


def on_files(files, config):
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path for shown in SHOWN for path in ROOT.glob(shown) if path.suffix in SUFFIXES)
    own = [
        File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in paths
    ]
    return Files([*theme, *own])
