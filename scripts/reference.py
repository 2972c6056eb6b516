"""Writes what is generated from the code: python scripts/reference.py

That is docs/api.md, the tables of docs/configuration.md, and the list of what users may rely on.
It then prints whatever is public and unexplained. generators/sources.py lists the public modules.
"""

from generators import api, configuration, surface


def main() -> None:
    api.PAGE.write_text(api.api_page(), encoding="utf-8")
    configuration.PAGE.write_text(configuration.configuration_page(), encoding="utf-8")

    # Lines are only ever added: a signature that has grown keeps its released form beside it.
    lines = {*surface.LIST.read_text(encoding="utf-8").splitlines(), *surface.public_surface()}
    surface.LIST.write_text("\n".join(sorted(lines)) + "\n", encoding="utf-8")

    for name in api.names_without_docstring():
        print(f"No docstring: {name}")
    for key in configuration.keys_without_meaning():
        print(f"No meaning: {key}")


if __name__ == "__main__":
    main()
