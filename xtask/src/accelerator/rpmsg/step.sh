echo start >/sys/class/remoteproc/remoteproc0/state
test -c /dev/rpmsg_ctrl0
