"""The Prefect flows: `run.run_flow`, `reproduce.reproduce_flow` and `update.update_flow`.

Each takes `settings`, a mapping with the command's flags as keys.
"""

import os

__all__ = ["reproduce", "run", "update"]

# Prefect reads these when it is imported. A user's own values win.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
