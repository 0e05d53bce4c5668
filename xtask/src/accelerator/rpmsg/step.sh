processor=/sys/class/remoteproc/remoteproc0/state
as_user() { su user -c "$*"; }
refused() { as_user "rpmsg refused '$1' '$2'"; }
own_devices() { cat /sys/class/rpmsg/*/name | grep -c standpipe || true; }
await() {
    for _ in $(seq 100); do "$@" && return || sleep 0.2; done
    echo "timed out: $*" && false
}

# The user's programs restart the processor, and share a file with it.
mkdir /tmp/rpmsg-debugfs
mount -t debugfs debugfs /tmp/rpmsg-debugfs
chmod 755 /tmp/rpmsg-debugfs
truncate -s 1M /dev/shm/rpmsg-window
chown user $processor /dev/shm/rpmsg-window /tmp/rpmsg-debugfs/soft_remoteproc/remoteproc0/crash

refused motor 'is the processor running?'
refused /dev/rpmsg0 'is the processor running'
refused /dev/null 'no device of rpmsg_char'
rpmsg power &
power=$!
# This host is there before its processor.
rpmsg echo motor &
early=$!
sleep 0.5
echo start >$processor
wait $early
refused rpmsg-raw 'udev rule'
rpmsg udev &
udev=$!
refused rotor 'remoteproc0/motor:31'
refused /dev/rpmsg_ctrl0 'needs an address'

as_user rpmsg traffic rpmsg-raw
as_user rpmsg long-packet motor
as_user rpmsg echo soft/motor:31
# This host's next device stays root's for a while. It says so, and goes on trying.
kill -STOP $udev
as_user rpmsg restarts /dev/rpmsg0 2>/tmp/said &
waiting=$!
await grep -s 'has not come back.*udev rule' /tmp/said
kill -CONT $udev
wait $waiting || { cat /tmp/said && false; }
for name in motor /dev/rpmsg_ctrl0:32; do as_user rpmsg restarts $name; done
as_user rpmsg doorbell
as_user rpmsg-in-c
test "$(own_devices)" = 0

# The holder is another user's, and is not disturbed. A second endpoint serves a second host.
rpmsg hold motor &
holder=$!
await test -e /tmp/holding
refused motor "process $holder "
refused /dev/rpmsg_ctrl0:31 "process $holder "
as_user rpmsg echo rpmsg-raw
rm /tmp/holding
wait $holder

# The next host takes over the device that a killed one has left, and destroys it.
rpmsg hold motor &
holder=$!
await test -e /tmp/holding
kill -KILL $holder
wait $holder || rm /tmp/holding
test "$(own_devices)" = 1
as_user rpmsg echo motor
test "$(own_devices)" = 0

# A holder that is no program of Standpipe's.
raw=$(basename /sys/bus/rpmsg/devices/*.rpmsg-raw.*/rpmsg/*)
(exec 3<"/dev/$raw" && touch /tmp/holding && exec sleep 60) &
holder=$!
await test -e /tmp/holding
rpmsg refused rpmsg-raw "process $holder "

kill $holder $power $udev
echo stop >$processor
# The kernel has neither warned (512) nor met a bug (128).
test $(($(cat /proc/sys/kernel/tainted) & 640)) = 0
