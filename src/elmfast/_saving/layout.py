"""Model format 3: every kind of record that a file may hold, with the names of its fields.

The names in quotes belong to the format, and docs/model-format.md says what each holds. A class and its fields may be
renamed freely, as the fields are matched by their order. A released kind must keep opening, so a stage stays here even
when nothing fits it any more.
"""

from dataclasses import fields
from functools import cache

from elmfast._choices import (
    CascadeChoices,
    CenterChoices,
    EnsembleChoices,
    InputChoices,
    KernelChoices,
    LayerChoices,
    PolynomialChoices,
    RandomScaleChoices,
    RegimeChoices,
    ScoreChoices,
    StackChoices,
    TrainingChoices,
)
from elmfast._data.embedding import Embedding
from elmfast._data.field import Field
from elmfast._data.schema import Schema
from elmfast._data.summary import Summary
from elmfast._data.vocabulary import Vocabulary
from elmfast._fitted import Fit, Fitted
from elmfast._fuzzy.describe import Regime, RegimeSummary
from elmfast._records import Record
from elmfast._report.summary import FitSummary
from elmfast._robust.regions import Regions
from elmfast._saving.parameters import UnsavedSplitter
from elmfast._sensor.blend import Belief, Blend
from elmfast._sensor.checks import Checks
from elmfast._sensor.features import Bank, Features
from elmfast._sensor.fitted import FittedSensor
from elmfast._sensor.influence import Influence
from elmfast._sensor.lags import Timing
from elmfast._sensor.members import SensorMembers
from elmfast._sensor.model import SensorModel, SensorState
from elmfast._sensor.reader import SensorReader
from elmfast._sensor.report import SensorSummary
from elmfast._sensor.roles import Roles
from elmfast._solvers.statistics import Statistics
from elmfast._stages.basis import Basis
from elmfast._stages.core import Chain, Clip, Dense, Expansion, Radial, Scale, Squash, Sum
from elmfast._stages.kernel import Kernel, Term
from elmfast._stages.leaves import Leaves
from elmfast._stages.members import Ensemble
from elmfast._stages.mixture import Mixture, Products, Proximity
from elmfast._stages.partners import Inside, Partner, Partnered
from elmfast._stages.ranks import Beside, Ranks
from elmfast._stages.trees import Trees
from elmfast._stages.warp import Exponential, Warp
from elmfast._stream.anchor import Anchor
from elmfast._stream.held import HeldRows
from elmfast._stream.memory import Memory
from elmfast._stream.recent import Recent
from elmfast._stream.screening import Policy
from elmfast._stream.span import Span
from elmfast._stream.trials import Probation
from elmfast._stream.updates import Stream
from elmfast._uncertainty.intervals import Calibration, Domain
from elmfast._uncertainty.levels import GridInput

FORMAT = 3

_OF_A_SUMMARY = (
    "rejected_rows unused_rows rows decisions held_out_rmse linear_rmse mean_rmse "
    "held_out_log_loss linear_log_loss mean_log_loss "
)

RECORDS: dict[str, tuple[type[Record], str]] = {
    # The fitted state, and what it reports.
    "fitted": (
        Fitted,
        "n_features_in n_targets schema feature_names_in target_is_1d is_bounded fits classes class_weight held_rows",
    ),
    "fit": (
        Fit,
        "targets model domain choices alpha basis loss n_iter n_rows row_weights warp calibration scores summary "
        "stream partners limits was_judged",
    ),
    "partner": (Partner, "model share gate"),
    "warp": (Warp, "origin unit top gain"),
    "input_choices": (InputChoices, "variable_weights input_transform"),
    "center_choices": (CenterChoices, "n_centers solver linear_weight"),
    "kernel_choices": (KernelChoices, "scale_weights gamma rough_term"),
    "random_scale_choices": (RandomScaleChoices, "gamma_max gamma"),
    "layer_choices": (LayerChoices, "n_hidden input_scale hidden_weights hidden_bias direct_links picked_nodes"),
    "training_choices": (TrainingChoices, "hidden_layer_sizes pretrain_loss_curves loss_curve validation_loss_curve"),
    "stack_choices": (StackChoices, "encoder seed"),
    "ensemble_choices": (EnsembleChoices, "recipe_shares seed"),
    "regime_choices": (RegimeChoices, "n_models memberships fuzziness gate target_scale objective bandwidth"),
    "polynomial_choices": (PolynomialChoices, "degree coef intercept"),
    "cascade_choices": (CascadeChoices, "n_components hidden hidden_weights hidden_bias input_scale"),
    "score_choices": (ScoreChoices, "probability_slope score_map"),
    # The user's columns.
    "schema": (Schema, "vocabulary fills flagged embedding fences n_wild"),
    "vocabulary": (Vocabulary, "n_columns special"),
    "field": (Field, "column kind labels notation"),
    "embedding": (Embedding, "columns tables"),
    # The stages.
    "scale": (Scale, "shift factor"),
    "squash": (Squash, "chosen"),
    "clip": (Clip, "low high"),
    "exponential": (Exponential, "top"),
    "dense": (Dense, "weights bias activation dtype"),
    "ranks": (Ranks, "columns knots heights"),
    "ensemble": (Ensemble, "positions starts tables layers dtype"),
    "radial": (Radial, "centers kernel center_gammas dtype"),
    "kernel": (Kernel, "terms categories"),
    "term": (Term, "profile gammas weights metric"),
    "expansion": (Expansion, "nodes coefficients bias"),
    "leaves": (Leaves, "splits nodes members coefficients"),
    "products": (Products, "factors"),
    "proximity": (Proximity, "centers power"),
    "chain": (Chain, "stages"),
    "beside": (Beside, "left right"),
    "sum": (Sum, "branches"),
    "trees": (Trees, "columns bounds leaves"),
    "inside": (Inside, "limits slopes"),
    "partnered": (Partnered, "own partner"),
    "mixture": (Mixture, "models gate"),
    # Intervals and reports.
    "domain": (Domain, "summary landmarks levels"),
    "column_moments": (Summary, "weight mean squares low high"),
    "calibration": (
        Calibration,
        "scores n_residuals typical_distance growth target_deviation noise never_negative settings",
    ),
    "noise_tree": (Regions, "features thresholds left values"),
    "grid_settings": (GridInput, "column values doubt"),
    "fit_summary": (FitSummary, _OF_A_SUMMARY),
    "regime_summary": (RegimeSummary, _OF_A_SUMMARY + "regimes"),
    "regime": (Regime, "equation coefficients intercept terms share where"),
    "unsaved_splitter": (UnsavedSplitter, "description"),
    # A stream.
    "basis": (Basis, "inputs nodes links"),
    "stream": (Stream, "anchor solution trials rows gains earlier"),
    "stream_anchor": (
        Anchor,
        "basis memories fit_intercept policy alpha least_alpha deviation recent span domain tolerance "
        "n_undone n_seen n_learned tuned_at refreshed_at",
    ),
    "stream_memory": (Memory, "forgetting statistics error"),
    "statistics": (Statistics, "count weight mean scatter root"),
    "stream_policy": (Policy, "forgetting alpha screening bandwidth"),
    "stream_recent": (Recent, "X Y weights residuals doubts robust"),
    "stream_span": (Span, "center reach adjustable"),
    "stream_trial": (Probation, "before kind size window share"),
    "held_rows": (HeldRows, "n_inputs seed blocks n_stored count n_fitted"),
    # A soft sensor.
    "fitted_sensor": (FittedSensor, "model state live_states influence filling summary library feature_names_in"),
    "sensor_model": (SensorModel, "reader timing checks features members blend center spread bounds unknown"),
    "sensor_reader": (SensorReader, "names vocabulary origins zoned roles"),
    "sensor_roles": (Roles, "running batch limits"),
    "sensor_timing": (Timing, "step interval delay lags stale pause window longest_batch"),
    "sensor_checks": (
        Checks,
        "center factor low high code patience still rests precision limit fading effect lost_since curved curves",
    ),
    "sensor_features": (Features, "taps periods banks"),
    "sensor_bank": (Bank, "sensors filters means metric centers"),
    "sensor_members": (SensorMembers, "ranks projection drifts wander longest warps"),
    "sensor_blend": (Blend, "ages weights widths scatter narrowing levels tuned_until"),
    "sensor_state": (SensorState, "clock monitor history belief results waiting until marks"),
    "sensor_belief": (Belief, "recent covariances scatter newest scale streak excess least alarm"),
    "sensor_influence": (Influence, "importance gain lag gain_error weights"),
    "sensor_summary": (SensorSummary, _OF_A_SUMMARY + "last_value_rmse names n_gaps"),
}
KIND_OF = {record_type: kind for kind, (record_type, _) in RECORDS.items()}


@cache
def attributes_of(kind: str) -> dict[str, str]:
    """For each field in a file, the attribute of today's class that holds it."""
    record_type, names = RECORDS[kind]
    return {name: field.name for name, field in zip(names.split(), fields(record_type), strict=True)}
