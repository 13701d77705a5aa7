"""Rows of cells as text for a terminal or as Markdown. The first row is the header."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Sequence[object]]


def formatted(rows: Rows) -> list[list[str]]:
    return [
        [f"{cell:.1f}" if isinstance(cell, float) else re.sub(r"[\x00-\x1f\x7f]", "?", str(cell)) for cell in row]
        for row in rows
    ]


def as_text(rows: Rows) -> str:
    cells = formatted(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_markdown(rows: Rows) -> str:
    header, *body = ([re.sub(r"([\\`*|<>\[\]&!~]|\b_|_\b)", r"\\\1", cell) for cell in row] for row in formatted(rows))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def score_rows(targets: Mapping[str, Mapping[str, Any]]) -> Rows:
    """One row for each target's metrics, and for each of its occlusion levels."""
    ranks = [key for key in next(iter(targets.values()), {}) if re.fullmatch(r"rank\d+", key)]
    rows: list[list[object]] = [
        ["target", "mAP", *(f"Rank-{key[4:]}" for key in ranks), "mINP", "queries", "ranked by"]
    ]
    for name, clean in targets.items():
        for metrics in (clean, *clean.get("occluded", ())):
            label = name if metrics is clean else f"{name}, {metrics['hidden']:.0%} hidden"
            scores = [metrics[key] for key in ("mAP", *ranks, "mINP", "queries")]
            rows.append([label, *scores, ranked_by(metrics)])
    return rows


def ranked_by(metrics: Mapping[str, Any]) -> str:
    extras = ["re-ranked"] * metrics["rerank"] + ["single-shot CMC"] * metrics["single_gallery_shot"]
    return ", ".join([metrics["distance"], metrics["precision"], *extras])
