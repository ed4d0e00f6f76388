"""Speed, beside baselines that are timed in the same run."""
