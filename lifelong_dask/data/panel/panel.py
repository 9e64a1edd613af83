"""What a table of series means. It is read once from the rows, and the prior keeps it."""

from lifelong_dask.core.records.panel import PanelRecord
from lifelong_dask.data.panel.frequency import Frequency


class Panel(PanelRecord):
    frequency: Frequency
