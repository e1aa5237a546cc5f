"""What MkDocs does beyond the pages in docs/: the root's pages and the API reference."""

import re
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

sys.path.insert(0, str(Path(__file__).parent))
import reference

ROOT = Path(__file__).parents[2]
FROM_ROOT = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md"}
FROM_ROOT |= {"CONTRIBUTING.md": "CONTRIBUTING.md"}


def on_config(config: MkDocsConfig) -> None:
    (section,) = [entry["API reference"] for entry in config.nav if "API reference" in entry]
    for group, pages in reference.PAGES.items():
        section.append({group: [{title: reference.path_of(title)} for title in pages]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = {name: rebased((ROOT / source).read_text()) for name, source in FROM_ROOT.items()}
    for name, content in (pages | reference.pages()).items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Point links at the root's pages in the site, and title a quotation with its file."""
    for name, source in FROM_ROOT.items():
        markdown = markdown.replace(f"](../{source}", f"]({name}")
    return re.sub(r"^( *```\w+) (\S+)$", r'\1 title="\2"', markdown, flags=re.MULTILINE)


def rebased(markdown: str) -> str:
    """A page of the root, with links that work from docs/. Other files are only named."""
    markdown = re.sub(r"\[([^]]+)\]\((?!docs/|https?:|#|\w+\.md)([^)]+)\)", r"\1 (`\2`)", markdown)
    return markdown.replace("](docs/", "](").replace('src="docs/', 'src="')
