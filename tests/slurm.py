"""A Slurm cluster of one node, on a host of its own that has no network but loopback.

It takes root, and Debian's slurmctld, slurmd, slurm-client, munge and libpmix-dev.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager

from tests import hosts

CPUS = 8

_CONFIGURATION = """\
ClusterName=tests
SlurmctldHost=localhost
SlurmUser=root
# A job that is requeued waits until its credential has expired.
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
TmpFS={home}
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost CPUs={cpus}
PartitionName=all Nodes=localhost Default=YES
"""
_BOOT = """
    ip address add 127.0.0.2/32 dev lo  # Without it, the resolver takes IPv4 to be absent.
    cd {home}; mkdir state spool; mungekey --keyfile munge.key
    munged --force --key-file munge.key --socket {home}/munge.socket --pid-file munge.pid \
        --log-file munge.log --seed-file munge.seed
    slurmctld; slurmd
    timeout 60 sh -c 'until sinfo --noheader --format %t | grep -qx idle; do sleep 0.2; done'
"""


def obstacle():
    """Why this machine cannot have a cluster, or None."""
    absent = [
        name for name in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(name)
    ]
    return f"Slurm is not installed: no {absent[0]}" if absent else hosts.obstacle()


@contextmanager
def cluster(home):
    """Gives a function that runs a shell command on the node. The daemons end with the block."""
    (home / "slurm.conf").write_text(_CONFIGURATION.format(home=home, cpus=CPUS))
    (home / "cgroup.conf").write_text(
        "CgroupPlugin=cgroup/v1\n"
    )  # It must be named, though unused.
    (home / "disk").mkdir()
    node = hosts.Host("localhost", home / "disk")

    def run(command, cwd=home, **env):
        return subprocess.run(
            [*node.enter(), "bash", "-ec", command],
            env={**os.environ, "SLURM_CONF": str(home / "slurm.conf"), **env},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )

    try:
        boot = run(_BOOT.format(home=home))
        assert boot.returncode == 0, boot.stderr
        yield run
    finally:
        node.switch_off()
