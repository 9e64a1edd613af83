"""Terminal tables, figures and the HTML page. Private."""

__all__: list[str] = []
