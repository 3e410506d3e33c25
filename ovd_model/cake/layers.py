"""Adds CAKE's bank and guide to a detector, which then saves them with its weights."""

from dataclasses import asdict

from ovd_model.cake.bank import FeatureBank
from ovd_model.cake.guide import CategoryGuide
from ovd_model.core.config import CakeConfig
from ovd_model.core.detector import Detector, require_proposals


def add_cake_layers(detector: Detector, config: CakeConfig) -> None:
    """Set `detector.bank` and, if `config` has a guide, `detector.objectness_guide`."""
    width = detector.classifier.linear.out_features
    detector.bank = FeatureBank(clusters=len(config.clusters), capacity=config.capacity, width=width)
    if config.guide:
        channels = require_proposals(detector, "cake.rpn").objectness_channels
        detector.objectness_guide = CategoryGuide(channels=channels, width=width, **asdict(config.guide))
