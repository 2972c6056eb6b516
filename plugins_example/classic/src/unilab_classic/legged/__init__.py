"""Any legged robot, following velocity commands on flat or rough ground."""
