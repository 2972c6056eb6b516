"""What the planner and the task share: views of the scene, the controller and the failure test."""
