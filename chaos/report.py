"""Printing results."""

from collections.abc import Mapping


def table(title: str, rows: Mapping[str, object]) -> None:
    print(f"\n{title}")
    for name, value in rows.items():
        print(f"  {name:<56}{f'{value:,}' if isinstance(value, int) else value:>14}", flush=True)


def verdict(breaches: Mapping[str, list[str]]) -> bool:
    """True if there are none."""
    table("Breaches", {name: len(found) for name, found in breaches.items()})
    for name, found in breaches.items():
        for line in found[:5]:
            print(f"{name}: {line}")
    return not any(breaches.values())
