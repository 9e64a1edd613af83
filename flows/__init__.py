"""The Prefect flows: `run.run_flow`, `reproduce.reproduce_flow` and `update.update_flow`.

Each takes `settings`, a mapping with the command's flags as keys. `pretrain.pretrain_flow` makes the prior that ships.
"""

import os
from pathlib import Path

__all__ = ["pretrain", "reproduce", "run", "update"]

# Prefect reads these when it is imported. A user's own values win.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
# In memory, a lease would be lost with a killed server, and its slot held for good.
os.environ.setdefault("PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE", "prefect.server.concurrency.lease_storage.filesystem")
# Prefect would write its UI into its own install, which may be read-only.
os.environ.setdefault(
    "PREFECT_UI_STATIC_DIRECTORY", str(Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser() / "ui")
)
# A server that is started here gets this password, so we must know it too.
if "PREFECT_SERVER_API_AUTH_STRING" in os.environ:
    os.environ.setdefault("PREFECT_API_AUTH_STRING", os.environ["PREFECT_SERVER_API_AUTH_STRING"])
