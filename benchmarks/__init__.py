"""Speed and accuracy against baselines and peers. Run each as `python -m benchmarks.<name>`."""
