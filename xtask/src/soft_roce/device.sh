# Makes a Soft-RoCE device that any user may open.
ip link set lo up
ip address add 192.0.2.1/24 dev dummy0
ip link set dummy0 up
rdma link add rxe0 type rxe netdev dummy0
rdma link show
chmod 666 /dev/infiniband/*
