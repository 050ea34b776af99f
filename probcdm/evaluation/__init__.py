"""How well a fit predicts, diagnoses and describes the data."""

from probcdm.evaluation.agreement import doa
from probcdm.evaluation.comparison import compare, cross_validate, diagnosis_scores, prediction_scores
from probcdm.evaluation.ordering import HierarchyCheck, hierarchy_check, passing_ratio, spearman
from probcdm.evaluation.prediction import accuracy, auc, calibration, calibration_error, f1, log_loss, rmse
from probcdm.evaluation.predictive import PredictiveCheck, predictive_check
from probcdm.evaluation.splits import split_answers, split_students

__all__ = [
    "HierarchyCheck",
    "PredictiveCheck",
    "accuracy",
    "auc",
    "calibration",
    "calibration_error",
    "compare",
    "cross_validate",
    "diagnosis_scores",
    "doa",
    "f1",
    "hierarchy_check",
    "log_loss",
    "passing_ratio",
    "prediction_scores",
    "predictive_check",
    "rmse",
    "spearman",
    "split_answers",
    "split_students",
]
