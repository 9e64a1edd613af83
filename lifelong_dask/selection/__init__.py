"""What builds on validation: tuning, auto, feature selection and certification. Private."""

__all__: list[str] = []
