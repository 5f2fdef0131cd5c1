"""Writes the reference page: `python -m supervisor.settings.reference > docs/settings.md`."""

from supervisor.settings import DEFAULTS, OPTIONS, by_topic, flag
from supervisor.settings.formats import show, switch

_HEAD = """\
# Settings

<!-- Generated: python -m supervisor.settings.reference > docs/settings.md -->

Each setting has four spellings: the flag `--max-requests`, the variable `ASGI_SUPERVISOR_MAX_REQUESTS`,
the key `max-requests` in a config file, and the keyword `max_requests` in Python.
[Configuration](configuration.md) says which wins, and how to write values.
"""


def _row(name: str) -> str:
    option = OPTIONS[name]
    if name == "app":
        spellings, default = [option.placeholder], ""
    else:
        default = show(option.parse, DEFAULTS[name])
        spellings = [f"{flag(name)} {option.placeholder}".strip(), *filter(None, [option.short])]
        spellings += [f"--no-{flag(name)[2:]}"] if option.parse is switch else []
    cells = [
        ", ".join(f"`{each}`" for each in spellings),
        f"`{default}`" if default else "",
        option.help.replace("*", r"\*") + (" Repeatable." if option.separator else ""),
        "restart" if option.restart else "reload",
    ]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def page() -> str:
    return _HEAD + "".join(
        f"\n## {title}\n\n| Flag | Default | Meaning | Changes on |\n|---|---|---|---|\n"
        + "".join(map(_row, names))
        for title, names in by_topic().items()
    )


if __name__ == "__main__":
    print(page(), end="")
