"""The `unilab.tasks` entry points. Listing them imports none."""

from importlib.metadata import EntryPoint, entry_points

from unilab_core.errors import UserError


def installed_tasks() -> list[EntryPoint]:
    return sorted(entry_points(group="unilab.tasks"), key=lambda entry: entry.name)


def package_of(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def find_task(name: str) -> EntryPoint:
    installed = installed_tasks()
    matches = [entry for entry in installed if entry.name == name]
    if not matches:
        raise UserError(
            f"No installed package provides the task {name!r}. "
            f"Installed tasks: {', '.join(entry.name for entry in installed) or 'none'}.\n"
            "Tasks come in their own packages; add one with `pip install PATH_TO_PACKAGE`."
        )
    if len(matches) > 1:
        packages = " and ".join(sorted(map(package_of, matches)))
        raise UserError(f"Packages {packages} both provide the task {name!r}. Uninstall one.")
    return matches[0]
