"""MkDocs hooks that add files from outside docs/ to the site, so that relative links also work in the repository."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).resolve().parents[1]
_EXTERNAL_PATTERNS = (
    "CHANGELOG.md",
    "CITATION.cff",
    "configs/*/README.md",
    "graphdet/weights/README.md",
    "projects/*/README.md",
    "projects/**/*.py",
)
_RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the external files at their repository paths."""
    for pattern in _EXTERNAL_PATTERNS:
        for path in sorted(_ROOT.glob(pattern)):
            files.append(File.generated(config, path.relative_to(_ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Rewrite relative links for the site, whose root holds the contents of docs/."""
    repository_directory = Path(page.file.abs_src_path).resolve().parent.relative_to(_ROOT).as_posix()
    site_directory = posixpath.dirname(page.file.src_uri) or "."

    def rewrite_link(match: re.Match) -> str:
        repository_path = posixpath.normpath(posixpath.join(repository_directory, match[0]))
        if (_ROOT / repository_path).is_dir():
            repository_path += "/README.md"
        return posixpath.relpath(repository_path.removeprefix("docs/"), site_directory)

    return _RELATIVE_LINK.sub(rewrite_link, markdown)
