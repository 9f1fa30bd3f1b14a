"""What the commands do, as library calls. Each returns a report that `dataclasses.asdict` turns into its JSON."""
