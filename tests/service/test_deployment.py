"""The systemd unit of docs/deployment.md, run as systemd would run it, in a folder of the test's own."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from openknn import Client

PAGE = Path(__file__).parents[2] / "docs/deployment.md"


def test_the_units_commands_start_reload_and_stop_a_server():
    (unit,) = re.findall(r"^```ini\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M)
    with tempfile.TemporaryDirectory() as root:
        Path(root, "run/openknn").mkdir(parents=True)
        unit = re.sub(r"/(run|var)/", rf"{root}/\1/", unit)
        unit = unit.replace("/opt/openknn/bin/openknn", f"{shlex.quote(sys.executable)} -m openknn")
        commands = dict(re.findall(r"^(Exec\w+)=(.*)", unit, re.M))
        with subprocess.Popen(shlex.split(commands["ExecStart"])) as server:
            try:
                subprocess.run(shlex.split(commands["ExecStartPost"]), check=True)
                reload = commands["ExecReload"].removeprefix("/bin/")  # the shell has its own
                subprocess.run(reload, shell=True, check=True, env=os.environ | {"MAINPID": str(server.pid)})
                with Client(f"ipc://{root}/run/openknn/socket") as client:
                    assert client.learn([1.0], "ada") == 0
            finally:
                server.terminate()
        assert server.returncode == 0
        assert Path(root, "var/lib/openknn/default.model/1.recognizer").exists()
