"""How well a fit predicts, diagnoses and describes the data."""

from probcdm.evaluation.agreement import doa
from probcdm.evaluation.classification import Reliability, discrimination, reliability
from probcdm.evaluation.comparison import compare, cross_validate, diagnosis_scores, prediction_scores
from probcdm.evaluation.identifiability import check_qmatrix
from probcdm.evaluation.items import item_fit
from probcdm.evaluation.m2 import ModelFit, model_fit
from probcdm.evaluation.ordering import HierarchyCheck, hierarchy_check, passing_ratio, spearman
from probcdm.evaluation.pairs import item_pairs, srmsr
from probcdm.evaluation.prediction import accuracy, auc, calibration, calibration_error, f1, log_loss, rmse
from probcdm.evaluation.predictive import PredictiveCheck, predictive_check
from probcdm.evaluation.splits import split_answers, split_students

__all__ = [
    "HierarchyCheck",
    "ModelFit",
    "PredictiveCheck",
    "Reliability",
    "accuracy",
    "auc",
    "calibration",
    "calibration_error",
    "check_qmatrix",
    "compare",
    "cross_validate",
    "diagnosis_scores",
    "discrimination",
    "doa",
    "f1",
    "hierarchy_check",
    "item_fit",
    "item_pairs",
    "log_loss",
    "model_fit",
    "passing_ratio",
    "prediction_scores",
    "predictive_check",
    "reliability",
    "rmse",
    "spearman",
    "split_answers",
    "split_students",
    "srmsr",
]
