"""Tables and paragraphs as Markdown and LaTeX. All text is escaped here, so names stay text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from segnet.report.paper_tables import Table

_LATEX_ROWS = 45  # A float cannot break over pages.
_LATEX = {own: f"\\{own}" for own in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # After the \\ that ends a row, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# The second group takes no backslash in some dialects, or would start a link or an emoji.
_MARKDOWN = re.compile(r"([\\`*_{}\[\]#|])|([~$@^]|&(?=\S)|<(?!\d)|:(?=[^\s\d])|(?<=www)\.)", re.I)


@dataclass(frozen=True)
class Section:
    heading: str
    paragraphs: Sequence[str]
    level: int = 2


def markdown_text(text: str) -> str:
    """For text that does not start its line."""
    return _MARKDOWN.sub(lambda m: f"\\{m[1]}" if m[1] else f"&#{ord(m[2])};", _one_line(text))


def latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(own, own) for own in _one_line(text))
    return re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)  # Doubled, they would become one sign.


def sections_as_markdown(title: str, sections: Sequence[Section]) -> str:
    blocks = [f"# {markdown_text(title)}"]
    for section in sections:
        blocks.append(f"{'#' * section.level} {markdown_text(section.heading)}")
        blocks += map(markdown_text, section.paragraphs)
    return "\n\n".join(blocks) + "\n"


def tables_as_markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for number, table in enumerate(tables, start=1):
        head, *rows = ([*map(markdown_text, row)] for row in (table.head, *table.printed_rows))
        rule = [":--" if column < table.names else "--:" for column in range(len(head))]
        blocks += [
            f"**Table {number}.** {markdown_text(table.caption)}",
            "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows)),
            markdown_text(table.note),
        ]
    return "\n\n".join(blocks or ["There are no scores."]) + "\n"


def tables_as_latex(tables: Sequence[Table]) -> str:
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}. Names in other scripts need XeTeX or LuaTeX."
    ]
    for number, table in enumerate(tables, start=1):
        for start in range(0, len(table.rows), _LATEX_ROWS):
            lines += _latex_float(table, number, start)
    return "\n".join(lines) + "\n"


def _latex_float(table: Table, number: int, start: int) -> Iterator[str]:
    yield from ("", r"\begin{table}[htbp]", r"\centering")
    yield rf"\caption{{{latex_text(table.caption)}{' Continued.' if start else ''}}}"
    if not start:
        yield rf"\label{{tab:{table.kind}-{number}}}"
    yield r"\smallskip\footnotesize"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{'l' * table.names}{'r' * (len(table.head) - table.names)}}}"
    yield from (r"\toprule", " & ".join(map(latex_text, table.head)) + r" \\", r"\midrule")
    has_blocks = len({row[0] for row in table.rows}) < len(table.rows)
    rows = [table.rows[start], *table.printed_rows[start + 1 : start + _LATEX_ROWS]]
    for place, row in enumerate(rows):
        if place and row[0] and has_blocks:
            yield r"\addlinespace"
        numbers = (latex_text(cell).replace("-", "$-$") for cell in row[table.names :])
        yield " & ".join([*map(latex_text, row[: table.names]), *numbers]) + r" \\"
    yield from (r"\bottomrule", r"\end{tabular}}", r"\par\smallskip")
    yield rf"\parbox{{\linewidth}}{{\scriptsize {latex_text(table.note)}}}"
    yield r"\end{table}"


def _one_line(text: str) -> str:
    return " ".join("".join(own if own.isprintable() else " " for own in text).split())
