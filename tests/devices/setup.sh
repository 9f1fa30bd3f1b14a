#!/usr/bin/env bash
# setup.sh FOLDER: unpacks Debian 12's adb, adbd and sshd for test_device.py. They are not installed, since that would
# start them as services, and adbd is a shell that asks for no key.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: setup.sh FOLDER}" && cd "$1"

mkdir -p apt/lists/partial apt/cache/archives/partial root
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sort -u | head -1)
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
printf "deb [signed-by=$keyring] $mirror %s main\n" bookworm bookworm-backports >apt/sources.list
apt=(apt-get -qq -o APT::Install-Recommends=0 -o APT::Sandbox::User=root -o "Dir::State::Lists=$PWD/apt/lists"
  -o "Dir::Cache=$PWD/apt/cache" -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o Dir::Etc::SourceParts=-)
"${apt[@]}" update
"${apt[@]}" -y --download-only --reinstall -t bookworm-backports install adb adbd
"${apt[@]}" -y --download-only install libwrap0
(cd apt/cache/archives && "${apt[@]}" download openssh-server)
for deb in apt/cache/archives/*.deb; do dpkg -x "$deb" root; done
g++ -O2 -shared -fPIC "$here/loopback_only.cc" -o loopback_only.so
