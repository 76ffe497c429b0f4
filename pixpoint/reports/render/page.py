"""Articles as one page that opens offline, as Markdown, and as a file per table and figure."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from pixpoint.reports.render.blocks import Article, Block, Chart, Command, Gallery, Notes, Passage, Text, iterate_blocks
from pixpoint.reports.render.figures import inline_svg
from pixpoint.reports.render.latex import escape_latex, render_latex_table
from pixpoint.reports.render.table import Table, escape_markdown, format_cell

Files = dict[str, bytes]  # by path, relative to the page
_MAX_EMBEDDED_BYTES = 4_000_000  # per page
_SCRIPTS = ("elements.js", "grids.js", "painter.js", "viewer.js", "page.js")


def render_page(title: str, articles: Sequence[Article]) -> str:
    downloads = _build_download_urls(build_downloads(articles))
    return render_template("report.html", _SCRIPTS, title=title, articles=articles, downloads=downloads)


def render_template(template: str, scripts: Sequence[str], **values: object) -> str:
    """Render a page with `scripts` inlined. Its content security policy admits them by their hash."""
    environment = Environment(
        loader=PackageLoader("pixpoint.reports.render"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "text": format_cell,
        "inline_svg": lambda svg: Markup(inline_svg(svg)),
    }
    directory = files("pixpoint.reports.render") / "templates"
    script = "\n".join((directory / name).read_text("utf-8") for name in scripts)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template).render(script=script, script_hash=script_hash, **values)


def _build_download_urls(by_block: dict[Block, Files]) -> dict[Block, dict[str, str]]:
    """Embed files as data URIs, smallest first, up to _MAX_EMBEDDED_BYTES. The others get relative URLs."""
    contents = {path: content for block_files in by_block.values() for path, content in block_files.items()}
    urls = {}
    total_bytes = 0
    for path, content in sorted(contents.items(), key=lambda item: len(item[1])):
        total_bytes += len(content)
        media_type = mimetypes.guess_type(path)[0] or "text/plain"
        urls[path] = (
            f"data:{media_type};base64,{base64.b64encode(content).decode()}"
            if total_bytes <= _MAX_EMBEDDED_BYTES
            else path
        )
    return {block: {path: urls[path] for path in block_files} for block, block_files in by_block.items()}


def build_downloads(articles: Sequence[Article]) -> dict[Block, Files]:
    """Return the files of each block that has any. All paths are unique."""
    downloads: dict[Block, Files] = {}
    used_stems: set[str] = set()

    def make_stem(*words: str) -> str:
        base = "-".join(re.findall(r"[a-z0-9]+", " ".join(words).lower()))[:100]
        name = base if base not in used_stems else f"{base}-{len(used_stems)}"
        used_stems.add(name)
        return name

    for article in articles:
        prefix = article.name if len(articles) > 1 else ""
        for block in article.blocks:
            if isinstance(block, Table):
                name = make_stem(prefix, block.title)
                formats = {"csv": block.to_csv(), "tex": render_latex_table(block, name)}
                downloads[block] = {f"tables/{name}.{suffix}": text.encode() for suffix, text in formats.items()}
            elif isinstance(block, Chart | Gallery) and block.images:
                name = make_stem(prefix, block.name)
                downloads[block] = {f"figures/{name}.{suffix}": image for suffix, image in block.images.items()}
            elif isinstance(block, Passage):
                downloads[block] = {f"{make_stem(prefix, block.name)}.tex": f"{escape_latex(block.text)}\n".encode()}
    return downloads


def render_markdown(articles: Sequence[Article]) -> str:
    """Return every table, and the text of the sections that are not collapsed."""
    paragraphs = (paragraph for article in articles for paragraph in _render_article_markdown(article))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _render_article_markdown(article: Article) -> Iterator[str]:
    yield f"# {escape_markdown(article.name or article.headline)}"
    for section in article.sections:
        for block in iterate_blocks(section.blocks):
            if isinstance(block, Table):
                yield f"## {escape_markdown(block.title)}"
                yield block.render("pipe")
                yield escape_markdown(block.caption)
            elif isinstance(block, Passage):
                yield f"## {block.name.capitalize()}\n\n{escape_markdown(block.text)}"
            elif section.summary:
                continue
            elif isinstance(block, Text):
                yield (f"**{escape_markdown(block.label)}** " if block.label else "") + escape_markdown(block.text)
            elif isinstance(block, Notes):
                yield "\n".join(f"- {escape_markdown(line)}" for line in block.lines)
            elif isinstance(block, Command):
                yield escape_markdown(block.text)
