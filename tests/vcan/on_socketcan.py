"""`make vcan`: boots a kernel that has CAN under QEMU. docs/verification.md has the set-up."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[2]
MODULES = (
    "can can-raw can-dev vcan virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev "
    "virtio_pci netfs fscache 9pnet 9pnet_virtio 9p"
)
HOST_FILES = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
INIT = f"""#!/busybox sh
for module in {MODULES}; do /busybox insmod /$module.ko; done
/busybox mkdir /host
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
/busybox mount -t tmpfs run /host/run
/busybox mount -t proc proc /host/proc
/busybox mount -t devtmpfs dev /host/dev
export PATH=/usr/sbin:/usr/bin
/busybox chroot /host sh -c 'cd "{PROJECT}"; "{sys.executable}" -m tests.vcan.guest'
/busybox poweroff -f
"""


def test_the_daemon_drives_the_emulator_over_vcan(tmp_path):
    packages, root = Path(os.environ["RTCORE_GUEST"]), tmp_path / "root"
    root.mkdir()
    for name in ("bin/busybox", *(f"{module}.ko" for module in MODULES.split())):
        shutil.copy(next(packages.rglob(name)), root)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    subprocess.run("ls | cpio -o -H newc > ../initrd", shell=True, cwd=root, check=True)
    machine = "-accel tcg -cpu max -m 2048 -nic none -display none -serial stdio -no-reboot"
    console = subprocess.check_output(
        [
            "qemu-system-x86_64", *machine.split(),
            "-kernel", next(packages.rglob("vmlinuz-*")), "-initrd", tmp_path / "initrd",
            "-append", "console=ttyS0 quiet panic=-1",
            "-virtfs", HOST_FILES,
        ],
        stdin=subprocess.DEVNULL, text=True, timeout=900,
    )  # fmt: skip
    assert "SocketCAN passed" in console, console
