"""Writes all outputs of a report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from pixpoint.errors import InputError
from pixpoint.reports import comparisons
from pixpoint.reports.content import ReportContent
from pixpoint.reports.render.blocks import Article, Command, Notes, Text, iterate_blocks
from pixpoint.reports.render.page import build_downloads, render_markdown, render_page
from pixpoint.reports.render.table import Table, escape_formula, to_printable
from pixpoint.reports.results import load_leaderboards
from pixpoint.reports.sections import build_article
from pixpoint.reports.sections.overview import build_overview
from pixpoint.reports.sections.robustness import load_stress_frame
from pixpoint.reports.text_formatting import join_names
from pixpoint.store.backups import write_output


def write_report(
    run_directories: Sequence[Path], output_directory: Path, printed: Sequence[str] = ("leaderboard", "published")
) -> str:
    """Write the CSV files, tables, figures and page. Return the summary and the tables of the `printed` sections."""
    is_input = output_directory.resolve() in [directory.resolve() for directory in run_directories]
    if (output_directory / "run.json").exists() and not is_input:
        raise InputError(
            f"{output_directory}: holds another run, whose results this report would replace. Choose another --out."
        )
    leaderboards = load_leaderboards(run_directories)
    contents = [ReportContent(leaderboard, len(leaderboards)) for leaderboard in leaderboards]
    _write_csv(pd.concat([leaderboard.frame for leaderboard in leaderboards]), output_directory / "results.csv")
    records = [result.to_record() for content in contents for result in content.comparisons]
    _write_csv(pd.DataFrame(records, columns=comparisons.COLUMNS), output_directory / "comparisons.csv", "%.6g")
    frames = {content.leaderboard.name: load_stress_frame(content.main) for content in contents if content.point_splits}
    if frames := {name: frame for name, frame in frames.items() if len(frame)}:
        _write_csv(pd.concat(frames, names=["benchmark"]).reset_index(level=0), output_directory / "stress.csv")
    articles = [*build_overview(contents), *map(build_article, contents)]
    write_output(output_directory / "leaderboard.md", render_markdown(articles))
    for files in build_downloads(articles).values():
        for path, data in files.items():
            write_output(output_directory / path, data)
    names = join_names([leaderboard.name for leaderboard in leaderboards], max_count=5)
    write_output(
        output_directory / "report.html", render_page(f"{articles[0].headline} · {names} · pixpoint", articles)
    )
    return "\n\n".join(part for article in articles for part in _format_terminal_output(article, printed))


def _write_csv(frame: pd.DataFrame, path: Path, float_format: str = "%.4f") -> None:
    escaped = frame.map(lambda value: escape_formula(value) if isinstance(value, str) else value)
    write_output(path, escaped.to_csv(index=False, float_format=float_format, lineterminator="\n"))


def _format_terminal_output(article: Article, printed: Sequence[str]) -> Iterator[str]:
    prefix = f"{to_printable(article.name)}: " if article.name else ""
    lines: list[str] = []
    for section in article.sections:
        for block in iterate_blocks(section.blocks):
            if isinstance(block, Table) and section.name in (*printed, "overview"):
                title, caption = to_printable(block.title), to_printable(block.caption)
                yield f"{prefix}{title}\n{block.render('simple')}\n{caption}".strip()
            elif section.name not in ("summary", "recommendation"):
                continue
            elif isinstance(block, Text) and (block.style == "finding" or block.label):
                lines.append(f"{block.label} {block.text}".strip())
            elif isinstance(block, Notes):
                lines += block.lines
            elif isinstance(block, Command):
                lines.append(f"  {block.text}")
    if lines:
        yield "\n".join(map(to_printable, lines))
