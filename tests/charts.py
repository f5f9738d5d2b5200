"""Drawing takes most of a tiny run's time, so most tests go without."""


def leave_out_curves(patch):
    patch.setattr("segnet.report.charts.curves", lambda *_: "data:,")


def leave_out_figures(patch):
    patch.setattr("segnet.report.figures.figures_of", lambda *_: [])
