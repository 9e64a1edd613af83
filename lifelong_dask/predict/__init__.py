"""What a fitted `Model` does: it observes tasks, predicts, forecasts and explains."""
