"""How well a fit predicts, diagnoses and describes the data."""

from probcdm.evaluation.agreement import doa
from probcdm.evaluation.classification import Reliability, discrimination, reliability
from probcdm.evaluation.comparison import compare, cross_validate, diagnosis_scores, prediction_scores
from probcdm.evaluation.discovery import LearnedHierarchy, learn_hierarchy
from probcdm.evaluation.fairness import dif
from probcdm.evaluation.identifiability import check_qmatrix
from probcdm.evaluation.items import item_fit
from probcdm.evaluation.likelihood_ratio import LikelihoodRatio, likelihood_ratio_test
from probcdm.evaluation.m2 import ModelFit, model_fit
from probcdm.evaluation.ordering import HierarchyCheck, hierarchy_check, passing_ratio, spearman
from probcdm.evaluation.pairs import item_pairs, srmsr
from probcdm.evaluation.persons import person_fit
from probcdm.evaluation.prediction import accuracy, auc, calibration, calibration_error, f1, log_loss, rmse
from probcdm.evaluation.predictive import PredictiveCheck, predictive_check
from probcdm.evaluation.prerequisites import edge_evidence, hierarchy_test
from probcdm.evaluation.splits import split_answers, split_students
from probcdm.evaluation.validation import QValidation, validate_qmatrix
from probcdm.evaluation.wald_tests import RuleTests, rule_tests

__all__ = [
    "HierarchyCheck",
    "LearnedHierarchy",
    "LikelihoodRatio",
    "ModelFit",
    "PredictiveCheck",
    "QValidation",
    "Reliability",
    "RuleTests",
    "accuracy",
    "auc",
    "calibration",
    "calibration_error",
    "check_qmatrix",
    "compare",
    "cross_validate",
    "diagnosis_scores",
    "dif",
    "discrimination",
    "doa",
    "edge_evidence",
    "f1",
    "hierarchy_check",
    "hierarchy_test",
    "item_fit",
    "item_pairs",
    "learn_hierarchy",
    "likelihood_ratio_test",
    "log_loss",
    "model_fit",
    "passing_ratio",
    "person_fit",
    "prediction_scores",
    "predictive_check",
    "reliability",
    "rmse",
    "rule_tests",
    "spearman",
    "split_answers",
    "split_students",
    "srmsr",
    "validate_qmatrix",
]
