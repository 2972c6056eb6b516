"""The backend interface and the built-in engines, each imported when `env.backend` names it."""
