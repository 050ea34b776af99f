"""How well a fit predicts, diagnoses and describes the data."""

from probcdm.evaluation.fit.distractors import distractors
from probcdm.evaluation.fit.items import item_fit
from probcdm.evaluation.fit.m2 import ModelFit, model_fit
from probcdm.evaluation.fit.pairs import item_pairs, srmsr
from probcdm.evaluation.fit.persons import person_fit
from probcdm.evaluation.fit.predictive import PredictiveCheck, predictive_check
from probcdm.evaluation.hypotheses.drift import item_drift
from probcdm.evaluation.hypotheses.fairness import dif
from probcdm.evaluation.hypotheses.likelihood_ratio import LikelihoodRatio, likelihood_ratio_test
from probcdm.evaluation.hypotheses.wald_tests import RuleTests, rule_tests
from probcdm.evaluation.scores.agreement import doa
from probcdm.evaluation.scores.classification import Reliability, discrimination, reliability
from probcdm.evaluation.scores.comparison import compare, cross_validate, diagnosis_scores, prediction_scores
from probcdm.evaluation.scores.ordering import HierarchyCheck, hierarchy_check, passing_ratio, spearman
from probcdm.evaluation.scores.prediction import accuracy, auc, calibration, calibration_error, f1, log_loss, rmse
from probcdm.evaluation.scores.splits import split_answers, split_students
from probcdm.evaluation.structure.discovery import LearnedHierarchy, learn_hierarchy
from probcdm.evaluation.structure.identifiability import check_qmatrix
from probcdm.evaluation.structure.prerequisites import edge_evidence, hierarchy_test
from probcdm.evaluation.structure.validation import QValidation, validate_qmatrix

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
    "distractors",
    "doa",
    "edge_evidence",
    "f1",
    "hierarchy_check",
    "hierarchy_test",
    "item_drift",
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
