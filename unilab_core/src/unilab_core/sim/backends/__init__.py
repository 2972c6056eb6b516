"""The built-in physics engines. Each is imported only when `env.backend` names it."""
