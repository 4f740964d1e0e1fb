"""A board that is this machine behind a real sshd and a real adbd, in namespaces with only loopback."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.devices.link import Transport
from tuner.devices.pyopencl_setup import CPU_RUNTIME
from tuner.devices.remote.compilers import build_runner, toolchain_for
from tuner.devices.remote.system import BoardSystem

UNPACKED = Path(sys.prefix, "boards")
"""By .ci/unpack-boards."""
ANDROID_TOOLS = UNPACKED / "android/usr/lib/android-sdk/platform-tools"
SSHD = Path("/usr/sbin/sshd")
URLS = {"ssh": "ssh://root@board:2222", "adb": "adb://127.0.0.1:5555"}


def can_make_a_board():
    has_tools = SSHD.exists() and ANDROID_TOOLS.exists() and all(map(shutil.which, ("ssh", "ip", "cc")))
    return has_tools and subprocess.run(["unshare", "-nmp", "--fork", "true"]).returncode == 0


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def emulated_runner(processor):
    """Built for the oldest glibc, on Debian's Oclgrind for that processor."""
    runner = build_runner(toolchain_for(BoardSystem(processor, "glibc")))
    root = UNPACKED / processor
    library = root / "usr/lib/oclgrind/liboclgrind-rt.so"
    headers = next(root.rglob("*.pch")).parent
    qemu = [f"qemu-{processor}", "-L", str(root), "-E", f"OCLGRIND_PCH_DIR={headers}"]
    return Transport([*qemu, str(runner), "serve", "", str(library)])


class LoopbackBoard:
    def __init__(self, folder, device):
        self.folder = folder
        self.disk, self.sysfs, self.home, self.tools = (
            folder / name for name in ("disk", "sys", "home", "bin")
        )
        for each in (self.disk, self.sysfs, self.home, self.tools, folder / "vendors"):
            each.mkdir()
        is_intel = "Intel" in device.platform
        driver = CPU_RUNTIME if is_intel else Path("/etc/OpenCL/vendors/pocl.icd").read_text()
        (folder / "vendors/driver.icd").write_text(driver)
        self._variables = {"OCL_ICD_VENDORS": str(folder / "vendors"), "HOME": str(self.home)}
        self._network = subprocess.Popen(
            ["unshare", "-n", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._network.stdout.readline()
        self._inside = ["nsenter", f"--net=/proc/{self._network.pid}/ns/net"]
        self._set_up_ssh()
        self._set_up_adb()
        self.plug_in()
        self.boot()

    def plug_in(self):
        subprocess.run([*self._inside, "ip", "link", "set", "lo", "up"], check=True)

    def pull_cable(self):
        """Nothing gets through, and neither side is told."""
        subprocess.run([*self._inside, "ip", "link", "set", "lo", "down"], check=True)

    def boot(self):
        script = f"""
            mount --bind {self.disk} /var/tmp && mount --bind {self.sysfs} /sys/class || exit
            mount -t tmpfs none /run && mkdir /run/sshd || exit
            {SSHD} -D -f {self.folder}/sshd_config &
            {self._android("adbd")} &
            wait
        """
        self._init = subprocess.Popen(
            [*self._inside, "unshare", "-mp", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **self._variables},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        listing = [*self._inside, "ss", "--listening", "--tcp", "--numeric"]
        wait_until(lambda: all(port in subprocess.check_output(listing) for port in (b":2222", b":5555")))

    def cut_power(self):
        doomed = psutil.Process(self._init.pid).children(recursive=True)
        # The end of its first process ends all others at once.
        doomed[0].kill()
        self._init.wait()

    def processes(self):
        """The command lines of all but the servers."""
        lines = []
        for process in psutil.Process(self._init.pid).children(recursive=True)[1:]:
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE and "sshd" not in process.name():
                    lines.append(" ".join(process.cmdline()))
        return [line for line in lines if not line.endswith("/adbd")]

    def is_clean(self):
        return not self.processes() and not any(self.disk.iterdir())

    def bytes_carried(self):
        lines = Path(f"/proc/{self._network.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")

    def close(self):
        self.cut_power()
        self._adb_server.kill()
        self._adb_server.wait()
        self._network.communicate()

    def _set_up_ssh(self):
        folder = self.folder
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:2222\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "StrictModes no\nPidFile none\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"SetEnv {' '.join(f'{name}={value}' for name, value in self._variables.items())}\n"
        )
        (folder / "known_hosts").write_text(f"[127.0.0.1]:2222 {(folder / 'host.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"Host board\nHostName 127.0.0.1\nIdentityFile {folder}/user\n"
            f"UserKnownHostsFile {folder}/known_hosts\nKexAlgorithms curve25519-sha256\n"
        )
        self._tool("ssh", shlex.join([*self._inside, shutil.which("ssh"), "-F", f"{folder}/ssh_config"]))

    def _set_up_adb(self):
        socket = self.folder / "adb"
        adb = (
            f"env HOME={self.folder} ADB_EMU=0 ADB_MDNS=0 {self._android('adb')} -L localfilesystem:{socket}"
        )
        self._adb_server = subprocess.Popen(
            [*self._inside, *shlex.split(adb), "server", "nodaemon"], stderr=subprocess.DEVNULL
        )
        wait_until(socket.exists)
        self._tool("adb", f"{shlex.join(self._inside)} {adb}")

    def _android(self, name):
        root, processor = UNPACKED / "android", sysconfig.get_config_var("MULTIARCH")
        libraries = f"{root}/usr/lib/{processor}/android:{root}/usr/lib/{processor}:{root}/lib/{processor}"
        # By way of the dynamic linker, so that the programs that adbd starts do not inherit these libraries.
        linker = next((root / "lib" / processor).glob("ld-linux*"))
        return f"{linker} --library-path {libraries} {ANDROID_TOOLS / name}"

    def _tool(self, name, command):
        (self.tools / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (self.tools / name).chmod(0o755)

    @property
    def path(self):
        return f"{self.tools}{os.pathsep}{os.environ['PATH']}"
