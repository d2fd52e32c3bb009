"""A report to send on: one offline page or a workbook, and its plots as Plotly figures.

report = make_report("survey.xlsx", color="Region")
report.save("report.html")
biplot(report).show()
"""

from gpupca.support.extras import needs_extra

with needs_extra("report", "A report"):
    from gpupca.report.figures import biplot, loadings_heatmap, scree_plot
    from gpupca.report.report import Report, check_destination, make_report
    from gpupca.report.score_plots import score_plot, score_plot_3d

__all__ = [
    "Report",
    "biplot",
    "check_destination",
    "loadings_heatmap",
    "make_report",
    "score_plot",
    "score_plot_3d",
    "scree_plot",
]
