"""Typed configs, and the YAML files and overrides that fill them."""

from unilab_core.config.migrations import Migration
from unilab_core.config.migrations import migrated as migrated
from unilab_core.config.models import Config, EnvCfg, Review, Setup, TaskCfg, TaskCfgT
from unilab_core.config.models import without_empty_sections as without_empty_sections
from unilab_core.config.overrides import Overrides, merge
from unilab_core.config.yaml_text import read_yaml

__all__ = [
    "Config",
    "EnvCfg",
    "Migration",
    "Overrides",
    "Review",
    "Setup",
    "TaskCfg",
    "TaskCfgT",
    "merge",
    "read_yaml",
]
