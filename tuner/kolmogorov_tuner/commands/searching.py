"""run, resume and check."""

from argparse import Namespace
from dataclasses import asdict

from .. import search, standings
from ..display import print_status
from ..record import Record
from . import print_json


def run(arguments: Namespace) -> None:
    _show(search.start(search.prepare(arguments.spec, arguments.set, arguments.profile), arguments.out), arguments)


def resume(arguments: Namespace) -> None:
    _show(search.resume(arguments.folder, arguments.trials), arguments)


def check(arguments: Namespace) -> None:
    spec = search.prepare(arguments.spec, arguments.set, arguments.profile)

    from ..preview import preview, print_preview

    found = preview(spec)
    if arguments.json:
        print_json({"profile": spec.profile, "trials": spec.search.trials, **asdict(found)})
    else:
        print_preview(spec, found)


def _show(record: Record, arguments: Namespace) -> None:
    if arguments.json:
        print_json(standings.status(record))
    else:
        print_status(record, rows=10)
