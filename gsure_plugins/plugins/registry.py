"""Collect records from entry points and from the running program, and resolve names."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

import pluggy

from gsure_plugins.errors import InputError, PluginError
from gsure_plugins.plugins.hooks import GROUP, HOOK_NAMES, Hooks
from gsure_plugins.plugins.records import Record

BUILTIN = "gsure-plugins"
RUNTIME = "runtime"
BROKEN = "plugin"


@dataclass(frozen=True)
class Entry:
    """One row of ``gsure plugins``: a record and its origin, or a plugin that failed to load."""

    kind: str
    name: str
    distribution: str
    record: Record | None = None
    error: str | None = None

    @property
    def qualified_name(self) -> str:
        return f"{self.distribution}:{self.name}"


_runtime: dict[tuple[str, str], Entry] = {}


def register(*plugins: Record | object) -> None:
    """Add records, or objects with hook implementations, to this process.

    Registering a name again replaces it, so a notebook cell can be rerun.
    """
    for plugin in plugins:
        for record in [plugin] if isinstance(plugin, Record) else _records_of(plugin):
            _runtime[record.kind, record.name] = Entry(record.kind, record.name, RUNTIME, record)


def unregister(kind: str, name: str) -> None:
    """Remove what `register` added under that kind and name."""
    del _runtime[kind, name]


def entries(kind: str | None = None) -> list[Entry]:
    """List everything registered, or one kind of it, without importing any target."""
    return [entry for entry in (*_installed(), *_runtime.values()) if kind in (None, entry.kind)]


def listing(check: bool = False) -> list[dict[str, Any]]:
    """A row for each entry. Targets are imported only with ``check``; otherwise their package is just looked for."""
    rows = []
    for entry in sorted(entries(), key=lambda entry: entry.kind):
        error, record = entry.error, entry.record
        if record is not None:
            try:
                if entry.kind != "rule" and find(entry.kind, entry.name) is not entry:
                    raise PluginError(f"a built-in has this name; use {entry.qualified_name}")
                if check:
                    resolve(record.target, entry)
                elif isinstance(record.target, str) and not find_spec(package := re.split("[.:]", record.target)[0]):
                    raise PluginError(f"no module named {package!r}")
            except ValueError as problem:
                error = str(problem)
        origin = {"kind": entry.kind, "name": entry.name, "distribution": entry.distribution}
        rows.append(origin | {"summary": record.summary if record else "", "error": error})
    return rows


def find(kind: str, name: str) -> Entry:
    """Look up ``name`` or ``distribution:name``. A built-in keeps its bare name in a clash."""
    matches = [entry for entry in entries(kind) if name in (entry.name, entry.qualified_name)]
    matches = [entry for entry in matches if entry.distribution == BUILTIN] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise PluginError(f"{kind} {name!r} is ambiguous; use one of {', '.join(e.qualified_name for e in matches)}")
    known = ", ".join(sorted({entry.name for entry in entries(kind)}))
    failures = "".join(f"; plugin {entry.qualified_name} failed to load ({entry.error})" for entry in entries(BROKEN))
    raise PluginError(f"unknown {kind} {name!r}; choose from {known}{failures}")


def resolve(target: Any, owner: Entry) -> Any:
    """Import a ``"module:attribute"`` string; anything else is already the object."""
    try:
        return pkgutil.resolve_name(target) if isinstance(target, str) else target
    except (Exception, SystemExit) as error:
        raise PluginError(f"{owner.kind} {owner.qualified_name} failed to load ({_describe(error)})") from error


def load(kind: str, name: str) -> Callable[..., Any]:
    """Return the target registered under that kind and name."""
    entry = find(kind, name)
    assert entry.record is not None
    return resolve(entry.record.target, entry)


def accepts(target: Callable[..., Any], parameter: str) -> bool:
    """Whether ``target`` names ``parameter`` in its signature."""
    return parameter in inspect.signature(target).parameters


def build(kind: str, name: str, /, *args: Any, offered: dict[str, Any] | None = None, **options: Any) -> Any:
    """Call a registered target. It must take all ``options``, and gets those of ``offered`` that it names."""
    target = load(kind, name)
    signature = inspect.signature(target)
    offered = {key: value for key, value in (offered or {}).items() if key in signature.parameters}
    try:
        signature.bind(*args, **offered | options)
    except TypeError as error:
        takes = ", ".join(key for key in signature.parameters if key not in offered) or "no options"
        raise InputError(f"{kind} {name!r}: {error} (it takes {takes})") from error
    for key in options.keys() & signature.parameters.keys():
        wanted = signature.parameters[key].annotation
        if _is_mistyped(options[key], wanted):
            raise InputError(f"{kind} {name!r}: {key} must be {inspect.formatannotation(wanted)}, not {options[key]!r}")
    return target(*args, **offered | options)


def _is_mistyped(value: object, annotation: Any) -> bool:
    """Catch what a command line can get wrong: text for a number or an object, and a fraction for a count."""
    if isinstance(value, float):
        return annotation in (int, int | None)
    return isinstance(value, str) and not re.search(r"str|Literal|Any|Path|object|_empty", str(annotation))


@cache
def _installed() -> tuple[Entry, ...]:
    # Editable installs can list one entry point twice.
    points = {(point.dist.name if point.dist else "", point.value): point for point in entry_points(group=GROUP)}
    found: list[Entry] = []
    for (distribution, _), point in sorted(points.items(), key=lambda item: (item[0][0] != BUILTIN, item[0])):
        try:
            found += [Entry(record.kind, record.name, distribution, record) for record in _records_of(point.load())]
        except (Exception, SystemExit) as error:
            found.append(Entry(BROKEN, point.name, distribution, error=_describe(error)))
    return tuple(found)


def _records_of(plugin: object) -> list[Record]:
    # One manager a plugin: pluggy's own loader stops at the first failure and skips repeated names.
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    manager.register(plugin)
    implemented = [caller.name for caller in manager.get_hookcallers(plugin) or []]
    if misspelt := [name for name in implemented if name not in HOOK_NAMES]:
        raise PluginError(f"unknown hook {misspelt[0]!r}; the hooks are {', '.join(HOOK_NAMES)}")
    if not implemented:
        raise PluginError("it implements no hook; mark each one with @gsure_plugins.hookimpl")
    records = [record for name in implemented for result in getattr(manager.hook, name)() for record in result]
    if strays := [record for record in records if not isinstance(record, Record)]:
        raise PluginError(f"a hook returned {strays[0]!r}, which is not a record")
    return records


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
