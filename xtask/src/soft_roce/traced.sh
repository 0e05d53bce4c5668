# Runs the program on Soft-RoCE, and writes a trace of its registrations to the second serial port.
ulimit -l unlimited

# Every verbs registration pins its pages through these two functions.
tracing=/sys/kernel/tracing
mount -t tracefs tracefs $tracing
echo 8192 >$tracing/buffer_size_kb
echo 1 >$tracing/options/record-tgid
echo 'p:verbs/asked ib_umem_get address=$arg2:u64 bytes=$arg3:u64' >>$tracing/kprobe_events
echo 'r:verbs/pinned ib_umem_get umem=$retval:u64' >>$tracing/kprobe_events
echo 'p:verbs/released ib_umem_release umem=$arg1:u64' >>$tracing/kprobe_events
echo 1 >$tracing/events/verbs/enable

before=$(cat /sys/class/net/lo/statistics/rx_bytes)
status=0
STANDPIPE_PIN_BUDGET=$budget working_set || status=$?
rdma statistic show link rxe0/1
# Between two of its own queues, rxe does not use an interface.
echo "TCP carried $(($(cat /sys/class/net/lo/statistics/rx_bytes) - before)) bytes"
cat $tracing/trace >/dev/ttyS1
exit $status
