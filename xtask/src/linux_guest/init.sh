#!/bin/busybox sh
# The guest's first and only task. The kernel panics if it exits, which also ends the emulator.
set -e
/bin/busybox mkdir -p /etc /proc /sys /tmp /sbin /usr/bin /usr/sbin
/bin/busybox --install -s
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
chmod 755 /
chmod 1777 /tmp /dev/shm
echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
echo 'user:x:1000:' >/etc/group
while read -r setting; do export "$setting"; done </environment
while read -r module; do insmod "/modules/$module"; done </modules/order

while read -r step seconds; do
    status=0
    timeout "$seconds" sh -e "/steps/$step" </dev/null || status=$?
    echo "step $step ended with status $status, $(cut -d' ' -f1 /proc/uptime) s after boot"
done </steps/order
poweroff -f
