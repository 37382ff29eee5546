"""A run's folder, and all that is recorded while a run goes on."""
