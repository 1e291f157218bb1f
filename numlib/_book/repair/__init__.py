"""The experiments on the repair from a model's own answers: its rivals, and how far it carries."""
