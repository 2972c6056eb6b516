"""The YAML files and overrides that fill a config."""

from unilab_core.config.migrations import migrate_config
from unilab_core.config.models import TaskCfgT
from unilab_core.config.overrides import Overrides, merge
from unilab_core.config.yaml_text import read_yaml

__all__ = ["Overrides", "TaskCfgT", "merge", "migrate_config", "read_yaml"]
