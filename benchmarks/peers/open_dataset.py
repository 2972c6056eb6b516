"""Opens a dataset with LeRobot itself, and reads every frame as a trainer would."""

import sys
from importlib.metadata import version

from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

options = {"delta_timestamps": {"action": [0, 0.05]}, "video_backend": "pyav"}
dataset = LeRobotDataset("local/unilab", root=sys.argv[1], **options)
frames = successes = 0
for batch in DataLoader(dataset, batch_size=32):
    frames += len(batch["observation.state"])
    successes += int(batch["next.success"].sum())
print(
    f"  lerobot {version('lerobot')} read {frames} of {dataset.num_frames} frames: "
    f"{dataset.num_episodes} episodes of {len(dataset.meta.tasks)} tasks, {successes} successful"
    f", with the cameras {dataset.meta.camera_keys}"
)
