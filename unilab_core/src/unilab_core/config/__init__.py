"""Configs: their models, and the YAML files and overrides that fill them."""

from unilab_core.config.migrations import migrate_config
from unilab_core.config.models import TaskCfgT
from unilab_core.config.parsing import Overrides, merge, read_yaml

__all__ = ["Overrides", "TaskCfgT", "merge", "migrate_config", "read_yaml"]
