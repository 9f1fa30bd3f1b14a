#!/usr/bin/env bash
# serve.sh SERVERS FOLDER: an adbd and an sshd that pass for an aarch64 board. test_device.py starts this as the first
# process of new network, mount and PID namespaces, so nothing outside can reach them and they end when it does.
set -euo pipefail
root=$1/root
cd "$2"
if [[ $$ != 1 || $(ip -o link show up) || $(ip -o address) ]]; then
  echo "serve.sh: refusing to run outside new namespaces" >&2
  exit 1
fi
ip link set lo up

# sshd needs a user and a folder of its own. With this home, neither side of ssh sees the real one.
printf 'root:*:0:0::%s:/bin/sh\nsshd:*:999:999::/run/sshd:/bin/false\n' "$PWD" >passwd
mount --bind passwd /etc/passwd
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd .ssh bin
printf '#!/bin/sh\necho aarch64\n' >bin/uname
chmod +x bin/uname
board_path=$PWD/bin:/usr/bin:/bin

ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
cp .ssh/id_ed25519.pub .ssh/authorized_keys
echo "[127.0.0.1]:2222 $(cat host_key.pub)" >.ssh/known_hosts
printf 'Host %s\n  HostName 127.0.0.1\n  Port %s\n' board 2222 switched-off 2223 >.ssh/config
env LD_LIBRARY_PATH="$root/usr/lib/x86_64-linux-gnu" "$root/usr/sbin/sshd" -e -f /dev/null -h "$PWD/host_key" \
  -o ListenAddress=127.0.0.1:2222 -o PasswordAuthentication=no -o StrictModes=no -o "SetEnv=PATH=$board_path"

libraries=$root/usr/lib/x86_64-linux-gnu:$root/usr/lib/x86_64-linux-gnu/android
cat >bin/adb <<END
#!/bin/sh
export HOME="$PWD" ADB_USB=0 ADB_MDNS=0 ADB_EMU=0 LD_LIBRARY_PATH="$libraries"
exec "$root/usr/lib/android-sdk/platform-tools/adb" "\$@"
END
chmod +x bin/adb
env -i PATH="$board_path" LD_LIBRARY_PATH="$libraries" LD_PRELOAD="$1/loopback_only.so" \
  "$root/usr/lib/android-sdk/platform-tools/adbd" >&2 &
bin/adb start-server >&2
for _ in {1..300}; do
  [[ $(ss -Hltn '( sport = 5555 or sport = 2222 )' | wc -l) == 2 ]] && echo ready && exec cat
  sleep 0.1
done
exit 1
