"""Prints docs/options.md from the definitions of the commands' options."""

from collections.abc import Iterator

from pydantic.fields import FieldInfo

from lifelong_dask.app.commands.options import ScheduleOptions
from lifelong_dask.app.commands.registry import COMMANDS, Command
from lifelong_dask.core.options import ClusterOptions, ColumnOptions, FormatOptions, LearningOptions

SHARED = (ColumnOptions, FormatOptions, LearningOptions, ClusterOptions)
SCHEDULE = Command("schedule", "Re-run `run` or `update`, which follows with its own options", ScheduleOptions)
HEAD = """# Options

`make options` writes this page from the options' definitions. In Python, a command is a function, and a flag is a
keyword with underscores. Every command takes `--json`, which prints its result as one object. All but `schedule` take
`--verbose`, which adds how the result came about, and
`--config FILE.toml`, whose keys are the flags. `run`, `reproduce` and `update` take `--no-prefect`.
"""


def table(fields: dict[str, FieldInfo], positional: str = "") -> Iterator[str]:
    yield "\n| Option | Meaning |\n|---|---|"
    for name, field in fields.items():
        flag = "" if name in positional.split() else f"--{name.replace('_', '-')}"
        usage = f"{flag} {field.title}".strip().replace("|", "\\|")
        yield f"| `{usage}` | {'Required. ' if field.is_required() else ''}{field.description} |"


def page() -> str:
    lines = [HEAD, "## Commands"]
    for command in (*COMMANDS.values(), SCHEDULE):
        groups = [group for group in SHARED if issubclass(command.settings, group)]
        shared = {name for group in groups for name in group.model_fields}
        links = [f"[{group.__doc__}](#{str(group.__doc__).lower().replace(' ', '-')})" for group in groups]
        lines.append(
            f"\n### {command.name}\n\n{command.summary}." + (f" It also takes: {', '.join(links)}." if links else "")
        )
        own = {name: field for name, field in command.settings.model_fields.items() if name not in shared}
        lines += table(own, command.positional)
    for group in SHARED:
        lines += [
            f"\n## {group.__doc__}",
            *table({name: group.model_fields[name] for name in group.__annotations__ if name in group.model_fields}),
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
