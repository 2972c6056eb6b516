"""What the planner and the task share: the scene, the controller, plans and the criteria."""
