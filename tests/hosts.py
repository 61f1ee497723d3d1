"""Two hosts on one Linux machine, joined by a virtual cable. It takes root and iproute2.

    python -m tests.hosts -n 2 -m benchmarks    # python's arguments follow the count of ranks

A host has its own name, network, processes and /dev/shm, so MPI between the two goes over TCP. They
share the machine's files, except that each has a disk of its own at the same path. A host lasts as
long as a pipe from the process that made it, so nothing outlives that.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from tests import launcher

ADDRESSES = {"host1": "192.0.2.1", "host2": "192.0.2.2"}
"""From a range that is set aside for examples, and known only inside the hosts."""
CABLE = "cable"

_UNSHARE = ["unshare", "--net", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"]
_BOOT = """
    set -e
    echo {name} > /proc/sys/kernel/hostname
    mount -t sysfs sys /sys
    mount -t tmpfs shm /dev/shm
    mount -t tmpfs disk {disk}
    ip link set lo up
    echo up
    read -r never
"""
_SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
first=$(cat {folder}/$1); shift
# As over a real ssh, our settings get there only if the launcher sends them.
unset $(env | grep -o '^DISTARRAY_[A-Z_]*')
setsid --wait nsenter --all --target $first --wdns="$PWD" sh -c "$*"; status=$?
# As for a real ssh, no news comes over a cable that is cut.
while [ -e {folder}/cut ]; do sleep 0.2; done
exit $status
"""


@cache
def obstacle():
    """Why this machine cannot have hosts, or None."""
    if sys.platform != "linux" or os.geteuid():
        return "two hosts need root, on Linux"
    trial = f"{' '.join(_UNSHARE)} ip link add type veth"
    answer = subprocess.run(trial, shell=True, capture_output=True, text=True)
    return f"two hosts cannot be made here: {answer.stderr.strip()}" if answer.returncode else None


class Host:
    """A set of namespaces, held by their first process. Only `outer` can start commands in them."""

    def __init__(self, name, disk, outer=None):
        boot = [*(outer.enter() if outer else ()), *_UNSHARE, "sh", "-c"]
        boot.append(_BOOT.format(name=name, disk=disk))
        self._parent = subprocess.Popen(boot, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._parent.stdout.readline() == b"up\n"
        self.pid = self._parent.pid
        while children := Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text():
            self.pid = int(children)
        numbers = re.search("NSpid:(.*)", Path(f"/proc/{self.pid}/status").read_text())[1].split()
        self.pid_on_first_host = numbers[1]

    def enter(self):
        """The start of a command that runs on this host, in the caller's folder."""
        return ["sh", "-c", f'exec nsenter --all --target {self.pid} --wdns="$PWD" "$@"', "enter"]

    def run(self, command):
        """The output of a shell command."""
        return subprocess.check_output([*self.enter(), "sh", "-ec", command], text=True)

    def switch_off(self):
        """End all its processes."""
        if self._parent.returncode is None:
            self._parent.communicate()


class TwoHosts(ExitStack):
    """The hosts, for the length of a ``with`` block. Jobs are launched from the first."""

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts-")))
            self.disk = self._folder / "disk"
            self.disk.mkdir()
            self.hosts, self._addresses = [], {}
            for name, address in ADDRESSES.items():
                self.hosts.append(host := Host(name, self.disk, *self.hosts))
                stack.callback(host.switch_off)
                (self._folder / address).write_text(host.pid_on_first_host)
            self.connect(CABLE, ADDRESSES.values())
            self._ssh = self._folder / "ssh"
            self._ssh.write_text(_SSH.format(folder=self._folder))
            self._ssh.chmod(0o755)
            self.push(stack.pop_all())
        return self

    def connect(self, cable, addresses):
        """Join the hosts by one more cable."""
        self._addresses[cable] = list(addresses)
        ends = [f"{cable} netns {host.pid}" for host in self.hosts]
        subprocess.run(f"ip link add {ends[0]} type veth peer name {ends[1]}".split(), check=True)
        for host, address in zip(self.hosts, addresses):
            host.run(f"ip address add {address}/24 dev {cable}; ip link set {cable} up")
        # UCX passes over a device that is not up yet.
        while not all("state UP" in host.run(f"ip link show {cable}") for host in self.hosts):
            time.sleep(0.05)

    def cut(self, cable=CABLE):
        """Lose all packets from now on. Neither host is told, as when a switch fails."""
        if cable == CABLE:
            (self._folder / "cut").touch()
        for host, other in zip(self.hosts, reversed(self._addresses[cable])):
            host.run(f"ip neighbour replace {other} dev {cable} lladdr 02:00:00:00:00:00")

    def mend(self):
        """Undo `cut`."""
        for host, other in zip(self.hosts, reversed(self._addresses[CABLE])):
            host.run(f"ip neighbour delete {other} dev {CABLE}")
        (self._folder / "cut").unlink()

    def kill_second(self):
        """Cut the second host's power."""
        (self._folder / "cut").touch()
        # With its network would go the first host's end of the cable.
        self.callback(os.close, os.open(f"/proc/{self.hosts[1].pid}/ns/net", os.O_RDONLY))
        self.hosts[1].run(f"ip link set {CABLE} down")
        self.hosts[1].switch_off()

    def running(self, program):
        """How many processes of the two hosts run `program`."""
        states = self.hosts[0].run("cat /proc/[0-9]*/stat 2>/dev/null || true")
        return len(re.findall(rf"\({program}[\d.]*\) [^Z]", states))

    def bytes_carried(self):
        """How much has crossed the cable."""
        counts = self.hosts[0].run(f"grep {CABLE}: /proc/net/dev").split()
        return int(counts[1]) + int(counts[9])

    def mpirun(self, ranks, exported=()):
        """The launcher, for a job with the first half of its `ranks` on the first host.

        MPICH passes on all variables of the environment, and Open MPI the `exported` ones.
        """
        places = ",".join(f"{address}:{-(-ranks // 2)}" for address in ADDRESSES.values())
        if launcher.is_open_mpi():
            flags = "--allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,sm,tcp "
            flags += f"--mca mpi_yield_when_idle 1 --mca btl_tcp_if_include {CABLE} "
            flags += f"--prtemca prte_if_include {CABLE} --prtemca prte_tmpdir_base /dev/shm "
            flags += f"--prtemca plm_ssh_agent {self._ssh} --host {places}"
            flags += "".join(f" -x {name}" for name in exported if name.startswith("DISTARRAY_"))
        else:
            flags = f"-launcher ssh -launcher-exec {self._ssh} -iface {CABLE} -hosts {places} "
            flags += f"-genv UCX_NET_DEVICES {CABLE}"
        return [*self.hosts[0].enter(), launcher.mpirun()[0], *flags.split()]


def main():
    """Run a job, unless there is an `obstacle`."""
    if len(sys.argv) < 4 or sys.argv[1] != "-n":
        sys.exit(__doc__)
    if obstacle():
        return print(f"skipped: {obstacle()}")
    with TwoHosts() as hosts:
        mpirun = hosts.mpirun(int(sys.argv[2]), os.environ)
        command = [*mpirun, *sys.argv[1:3], sys.executable, *sys.argv[3:]]
        status = subprocess.call(command, stdin=subprocess.DEVNULL)
        print(f"{hosts.bytes_carried():,} bytes crossed between the hosts")
    return status


if __name__ == "__main__":
    sys.exit(main())
