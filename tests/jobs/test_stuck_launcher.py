import signal
import socket
import subprocess

from distarray.supervision import stuck_launcher


def test_a_launcher_that_outlives_its_job_is_ended(monkeypatch):
    monkeypatch.setattr(stuck_launcher, "_PATIENCE_SECONDS", 1)
    monkeypatch.setattr(stuck_launcher, "_LONGEST_SECONDS", 1)
    with (
        socket.create_server(("127.0.0.1", 0)) as host,
        subprocess.Popen(["sleep", "30"], stderr=subprocess.PIPE, text=True) as launcher,
    ):
        stuck_launcher._end_if_stuck(launcher.pid, [("host2", *host.getsockname())])
        assert "ending the launcher, which is stuck" in launcher.communicate()[1]
    assert launcher.returncode == -signal.SIGKILL
