import json
import socket

import pytest

from sublet.system.files import socket_address
from support import GIB, MIB

GOOD = {"command": "exec", "name": "x", "request": MIB, "limit": MIB, "mode": "time-slicing"}
GOOD |= {"on_reclaim": None, "sm_limit": None, "gpus": [], "priority": 0}
BAD = [
    *(("", "truncated"), ("[]", "object"), ("[" * 60000, "object"), ("x" * 70000, "limit")),
    ('{"command": "status", "x": ' + "[" * 60000, "malformed"),
    ('{"command": "drain", "gpu": 0}', "gpu"),
    ('{"command": "dance"}', "unknown command"),
    *(
        (json.dumps(GOOD | {field: value}), cause)
        for field, value, cause in [
            ("mode", "x", "mode"),
            ("priority", float("inf"), "malformed"),
            ("gpus", [0], "gpus"),
            ("request", -5 * GIB, "request"),
            ("request", GIB, "request above limit"),
            ("sm_limit", 0, "sm_limit"),
            ("name", "x" * 254, "name"),
            ("name", "\x1b[2J", "control characters"),
        ]
    ),
]


@pytest.mark.parametrize(("line", "cause"), BAD, ids=range(len(BAD)))
def test_a_malformed_request_is_answered_with_its_cause(simulated, line, cause):
    with socket.socket(socket.AF_UNIX) as connection:
        with socket_address(simulated.state / "control") as address:
            connection.connect(address)
        connection.sendall(line.encode() + b"\n")
        assert cause in json.loads(connection.makefile().readline())["error"]
    assert not simulated.tenants()
