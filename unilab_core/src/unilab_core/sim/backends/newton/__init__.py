"""Newton's MuJoCo solver on Warp. Imported only when `env.backend=newton`."""
