"""From files and configs to one compiled MuJoCo model, and what can be read from it."""

import mujoco

# MuJoCo would append its warnings to MUJOCO_LOG.TXT, in whatever folder a command was typed.
_log = mujoco.MjLogConfig.get()
if _log.logfile == "MUJOCO_LOG.TXT":
    _log.logto_file = False
    _log.set()
