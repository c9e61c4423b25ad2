"""Makes a site of pages that are written to be read on a git host.

The README becomes the home page and the menu, and each other file that a page links to outside
docs/ becomes a page of its own.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
README = ROOT / "README.md"
PAGES_IN_ROOT = {README: "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
LOCAL_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+(?=[)#])")


def on_config(config):
    manual = README.read_text("utf-8").split("\n## Manual\n")[1].split("\n## ")[0]
    config.nav = [{"Home": "index.md"}]
    for section in manual.split("\n### ")[1:]:
        pages = [_in_site(ROOT / link) for link in LOCAL_LINK.findall(section)]
        config.nav.append({section.splitlines()[0]: pages})


def on_files(files, config):
    for path, name in PAGES_IN_ROOT.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    linked = {
        (page.parent / link).resolve()
        for page in [*PAGES_IN_ROOT, *DOCS.glob("*.md")]
        for link in LOCAL_LINK.findall(page.read_text("utf-8"))
    }
    for path in sorted(filter(_needs_a_listing, linked)):
        hidden = InclusionLevel.NOT_IN_NAV
        files.append(
            File.generated(config, _in_site(path), content=_listing(path), inclusion=hidden)
        )


def on_page_markdown(markdown, page, config, files):
    if page.file.src_uri.startswith("files/"):
        return markdown
    folder = ROOT if page.file.src_uri in PAGES_IN_ROOT.values() else DOCS
    return LOCAL_LINK.sub(lambda link: _in_site((folder / link[0]).resolve()) or link[0], markdown)


def _needs_a_listing(path):
    return path.is_file() and path not in PAGES_IN_ROOT and not path.is_relative_to(DOCS)


def _in_site(path):
    """Where the site has this file. None leaves a broken link for MkDocs to report."""
    if _needs_a_listing(path):
        return f"files/{path.relative_to(ROOT).as_posix()}.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return PAGES_IN_ROOT.get(path)


def _listing(path):
    name, language = path.relative_to(ROOT).as_posix(), path.suffix[1:] or "text"
    code = f"````{language}\n{path.read_text('utf-8').rstrip()}\n````"
    return f"---\nsearch:\n  exclude: true\n---\n# `{name}`\n\n{code}\n"
