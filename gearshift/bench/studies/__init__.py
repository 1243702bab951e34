"""The two papers' studies, on any labelled footage. docs/studies.md has their questions and methods."""

from gearshift.bench.studies.findings import Findings
from gearshift.bench.studies.running import STUDIES, replay_study, study

__all__ = ["STUDIES", "Findings", "replay_study", "study"]
