"""One function per command, named after it. Each imports only what it needs."""

import json


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))
