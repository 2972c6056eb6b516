"""The policy that PPO and distillation share, so that either can start from the other's."""
