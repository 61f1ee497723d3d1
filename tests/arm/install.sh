#!/bin/bash
# install.sh FOLDER: put Debian's ARM64 Python, ARM64 wheels and qemu-user there, for `python.sh`.
# It needs apt and pip, but no root, and changes nothing outside the folder.
set -euo pipefail
mkdir -p "$1"
cd "$1"
mkdir -p apt/lists/partial apt/archives/partial root
touch apt/status

# With an empty status file, apt fetches all that a package needs, as if for a bare machine.
fetch() {
    apt-get -qq --yes -o Dir::State="$PWD/apt" -o Dir::State::status="$PWD/apt/status" \
        -o Dir::Cache="$PWD/apt" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" \
        -o APT::Architecture=arm64 -o APT::Architectures::=arm64 \
        -o APT::Architectures::="$(dpkg --print-architecture)" "$@"
}
fetch update
fetch install --download-only --no-install-recommends python3 libstdc++6
for package in apt/archives/*.deb; do dpkg --extract "$package" root; done
fetch download "qemu-user-static:$(dpkg --print-architecture)"
dpkg --fsys-tarfile qemu-user-static_*.deb | tar --extract ./usr/bin/qemu-aarch64-static

version=$(basename "$(realpath root/usr/bin/python3)")
wheels=(--quiet --only-binary :all: --python-version "${version#python}")
for tag in _2_28 _2_27 _2_26 2014; do wheels+=(--platform "manylinux${tag}_aarch64"); done
"${PYTHON:-python3}" -m pip install "${wheels[@]}" --upgrade --target site \
    numpy scipy llvmlite mpi4py threadpoolctl tqdm ml_dtypes pytest pytest-mpi hypothesis
# An install into a folder would leave out MPICH's libraries.
"${PYTHON:-python3}" -m pip download "${wheels[@]}" --no-deps --dest . mpich
"${PYTHON:-python3}" -m zipfile --extract mpich-*.whl mpich

# LLVM learns the processor from this file, which qemu looks for in the ARM64 root first.
mkdir -p root/proc
cat > root/proc/cpuinfo <<END
processor	: 0
Features	: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp
CPU implementer	: 0x41
CPU architecture: 8
CPU part	: 0xd0c
END
