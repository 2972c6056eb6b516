"""Building one compiled MuJoCo model from files and configs. Nothing here imports torch."""

import mujoco

# Otherwise MuJoCo appends its warnings to MUJOCO_LOG.TXT in the working directory.
_log = mujoco.MjLogConfig.get()
if _log.logfile == "MUJOCO_LOG.TXT":
    _log.logto_file = False
    _log.set()
