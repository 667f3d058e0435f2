"""Suggest sign-language glosses for the spans of ELAN files."""

from importlib import import_module
from typing import TYPE_CHECKING

from elan_isl.errors import EafError, ElanIslError, ModelError, SettingsError, SetupError, Skip, VideoError
from elan_isl.options import Articulator, Convention, Device, Experiment, Progress, Side, Signing
from elan_isl.regions import Region
from elan_isl.results import (
    AcceptedFile,
    AcceptedTier,
    Accuracy,
    Adaptation,
    AnnotatedFile,
    AnnotatedTier,
    AnnotationReport,
    AuditReport,
    CacheStatus,
    Candidate,
    Caution,
    CheckedFile,
    CheckedTier,
    CheckReport,
    CleanedFile,
    ClusterReport,
    Decision,
    Demonstration,
    Drift,
    DriftKind,
    Evaluation,
    Export,
    ExportReport,
    Failure,
    FineTuning,
    Fold,
    Group,
    Hit,
    Keystrokes,
    LabelledFile,
    LetterTrainingReport,
    MarkedFile,
    Occurrence,
    Outcome,
    Proportion,
    ReviewReport,
    ReviewSummary,
    ScoredSpan,
    SearchReport,
    SegmentationReport,
    SegmentedFile,
    SegmentedTier,
    SpellingReport,
    Suggestion,
    Suspect,
    TrainingReport,
    Twins,
    Usage,
)
from elan_isl.version import VERSION

__version__ = VERSION
__all__ = [
    "AcceptedFile",
    "AcceptedTier",
    "Accuracy",
    "Adaptation",
    "AnnotatedFile",
    "AnnotatedTier",
    "AnnotationReport",
    "Articulator",
    "AuditReport",
    "CacheStatus",
    "Candidate",
    "Caution",
    "CheckReport",
    "CheckedFile",
    "CheckedTier",
    "CleanedFile",
    "ClusterReport",
    "Convention",
    "Decision",
    "Demonstration",
    "Device",
    "Drift",
    "DriftKind",
    "EafError",
    "ElanIslError",
    "Evaluation",
    "Experiment",
    "Export",
    "ExportReport",
    "Failure",
    "FineTuning",
    "Fold",
    "Group",
    "Hit",
    "Keystrokes",
    "LabelledFile",
    "LetterTrainingReport",
    "MarkedFile",
    "ModelError",
    "Occurrence",
    "Outcome",
    "Progress",
    "Proportion",
    "Region",
    "ReviewReport",
    "ReviewSummary",
    "ScoredSpan",
    "SearchReport",
    "SegmentationReport",
    "SegmentedFile",
    "SegmentedTier",
    "SettingsError",
    "SetupError",
    "Side",
    "Signing",
    "Skip",
    "SpellingReport",
    "Suggestion",
    "Suspect",
    "TrainingReport",
    "Twins",
    "Usage",
    "VideoError",
    "accept",
    "annotate",
    "audit",
    "check",
    "clean",
    "clear_cache",
    "cluster",
    "demo",
    "evaluate",
    "export_keypoints",
    "get_cache_status",
    "install_plugin",
    "review",
    "search",
    "segment",
    "spell",
    "train",
    "train_letters",
    "uninstall_plugin",
]  # fmt: skip

if TYPE_CHECKING:
    from elan_isl.commands.accept import accept
    from elan_isl.commands.annotate import annotate
    from elan_isl.commands.audit import audit
    from elan_isl.commands.cache import clear_cache, get_cache_status
    from elan_isl.commands.check import check
    from elan_isl.commands.clean import clean
    from elan_isl.commands.cluster import cluster
    from elan_isl.commands.demo import demo
    from elan_isl.commands.evaluate import evaluate
    from elan_isl.commands.export_keypoints import export_keypoints
    from elan_isl.commands.search import search
    from elan_isl.commands.segment import segment
    from elan_isl.commands.spell import spell
    from elan_isl.commands.train import train
    from elan_isl.commands.train_letters import train_letters
    from elan_isl.plugin.installer import install_plugin, uninstall_plugin
    from elan_isl.web.server import review
else:
    # Every other function is in the module of `commands` that has its name.
    _MODULES_BY_FUNCTION = {
        "clear_cache": "commands.cache",
        "get_cache_status": "commands.cache",
        "install_plugin": "plugin.installer",
        "review": "web.server",
        "uninstall_plugin": "plugin.installer",
    }

    def __getattr__(name: str) -> object:
        """Import each call on first use, so that `--help` imports no large library."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _MODULES_BY_FUNCTION.get(name, f"commands.{name}")
        return getattr(import_module(f"{__name__}.{module}"), name)
