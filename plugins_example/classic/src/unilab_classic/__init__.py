"""Small tasks for UniLab. Copy this package to start your own."""
