"""Both documented routes through a real SLURM of one node, on loopback. `make test-slurm` runs these."""

import getpass
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.runners.processes import finish_process, list_listening_addresses, start_process, wait_until
from tests.support import TINY, make_set_options, run_command

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs Debian's slurmctld, slurmd and munge"),
]
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge,cred_expire=5
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES State=UP
"""
STUDY_ARGUMENTS = [
    "demo",
    "--methods",
    "res16unet,mean",
    "--device",
    "cpu",
    *TINY,
    *make_set_options(steps=200, street_length=12),
]


def run_slurm_command(*arguments):
    return subprocess.run([*map(str, arguments)], capture_output=True, text=True).stdout.split()


def list_running_jobs():
    return run_slurm_command("squeue", "--noheader", "--states=RUNNING", "--format=%i")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def node():
    host = socket.gethostname().partition(".")[0]
    if not socket.gethostbyname(host).startswith("127."):
        pytest.skip("SLURM listens on the address of the host's name, which is not on loopback here")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        directory = Path(name)
        directory.chmod(0o755)
        (directory / "key").write_bytes(secrets.token_bytes(128))
        (directory / "key").chmod(0o600)
        values = {
            "host": host,
            "ports": (find_free_port(), find_free_port()),
            "directory": directory,
            "user": getpass.getuser(),
        }
        (directory / "slurm.conf").write_text(CONFIGURATION.format(**values))
        (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # version 2 would need systemd
        patch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
        munge = [f"--{option}={directory}/{file}" for option, file in (("socket", "munge"), ("key-file", "key"))]
        munge += [f"--{file}-file={directory}/munge.{file}" for file in ("pid", "seed")]
        daemons = [subprocess.Popen(["munged", "--foreground", *munge])]
        try:
            wait_until((directory / "munge").exists, daemons[0])
            daemons += [subprocess.Popen([daemon, "-D"]) for daemon in ("slurmctld", "slurmd")]
            wait_until(lambda: run_slurm_command("sinfo", "--noheader", "--format=%t") == ["idle"], daemons[-1])
            assert all(address.startswith("127.") for daemon in daemons for address in list_listening_addresses(daemon))
            yield
        finally:
            run_slurm_command("scancel", "--user", getpass.getuser())
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("serial")
    finish_process(start_process("run", *STUDY_ARGUMENTS, "--out", output_directory))
    return (output_directory / "results.csv").read_bytes()


def test_a_cancelled_worker_is_replaced(node, expected, tmp_path):
    (tmp_path / "slurm.yaml").write_text("workers: 1\ngpus: 0\ncores: 2\nmemory: 8GB\nwalltime: '00:30:00'\n")
    driver = start_process("run", *STUDY_ARGUMENTS, "--out", tmp_path / "out", "--slurm", tmp_path / "slurm.yaml")
    wait_until(lambda: any(tmp_path.glob("out/tensorboard/fit-*")), driver)
    run_slurm_command("scancel", *list_running_jobs())
    finish_process(driver)
    assert len(list(tmp_path.glob("out/slurm/*.err"))) == 2
    assert (tmp_path / "out/results.csv").read_bytes() == expected


def test_plain_jobs_survive_a_requeue(node, expected, tmp_path):
    study_arguments = ["run", *STUDY_ARGUMENTS, "--out", str(tmp_path / "out")]
    rows = [line.split() for line in run_command(*study_arguments, "--dry-run").text.splitlines()]
    for job in (row[-1] for row in rows if row[:1] == ["score"]):
        line = " ".join(["exec", sys.executable, "-m", "pixpoint", *study_arguments, "--job", job])
        run_slurm_command("sbatch", "--requeue", "--open-mode=append", f"--output={tmp_path}/%j.log", "--wrap", line)
    wait_until(lambda: any(tmp_path.glob("out/tensorboard/fit-*")) and not any(tmp_path.glob("out/scores/*/*")))
    requeued = list_running_jobs()
    run_slurm_command("scontrol", "requeue", ",".join(requeued))
    while run_slurm_command("squeue", "--noheader"):
        for job in requeued:
            # Otherwise SLURM holds the job for two minutes.
            run_slurm_command("scontrol", "update", f"JobId={job}", "StartTime=now")
        time.sleep(2)
    assert any("stopped and saved" in log.read_text() for log in tmp_path.glob("*.log"))
    assert "nothing is trained" in finish_process(start_process(*study_arguments))
    assert (tmp_path / "out/results.csv").read_bytes() == expected
