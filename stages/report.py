"""Writes the self-contained HTML report of scores, predictions and diagnostics."""

import logging

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.reporting.html_report import build_report
from ovd.pipeline.reporting.results_table import format_results
from ovd.pipeline.runtime import layout

logger = logging.getLogger(__name__)

MAX_PRINTED_CLASSES = 5


def run(settings: Settings) -> None:
    """Write the HTML report for `settings` to `layout.REPORT`, and log its diagnostics and the results table."""
    report = build_report(settings)
    layout.REPORT.write_text(report.html, encoding="utf-8")
    for diagnostic in report.diagnostics:
        omitted_count = len(diagnostic.examples) - MAX_PRINTED_CLASSES
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        logger.info(f"  {diagnostic.title}: {', '.join(diagnostic.examples[:MAX_PRINTED_CLASSES])}{suffix}")
    if report.convergence_warning:
        logger.info(f"  The model was still improving when training ended. {report.convergence_warning}")
    logger.info(format_results())
