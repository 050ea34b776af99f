"""Plots, the HTML report, and CSV files that are safe to open in a spreadsheet."""

from probcdm.reporting.class_plots import plot_classes, plot_items, plot_mastery
from probcdm.reporting.csv_files import write_csv, write_mastery
from probcdm.reporting.diagnosis import student_table
from probcdm.reporting.evidence_plots import plot_dif, plot_prevalence, plot_validation
from probcdm.reporting.fit_plots import plot_calibration, plot_convergence
from probcdm.reporting.graph_plots import plot_hierarchy, plot_student
from probcdm.reporting.growth_plots import plot_growth
from probcdm.reporting.learning_plots import plot_learning, plot_trajectory
from probcdm.reporting.page import class_reports, report

__all__ = [
    "class_reports",
    "plot_calibration",
    "plot_classes",
    "plot_convergence",
    "plot_dif",
    "plot_growth",
    "plot_hierarchy",
    "plot_items",
    "plot_learning",
    "plot_mastery",
    "plot_prevalence",
    "plot_student",
    "plot_trajectory",
    "plot_validation",
    "report",
    "student_table",
    "write_csv",
    "write_mastery",
]
