#!/usr/bin/env bash
# Runs COMMAND against a private two-node Slurm on loopback. Needs root, and Debian's
# slurmctld, slurmd, slurm-client and munge.
#
#   tests/slurm/cluster.sh RECORDS COMMAND...
#
# A job in the partition `urgent` preempts those in `spot`.
# With APART=1, each node has a network namespace and a host name of its own, on a private bridge.
# Its link is named after it, and `$SLURM_CONF.NODE` starts it again. That needs iproute2 too.
# RECORDS receives `scontrol show jobs`. The daemons live in a PID namespace of their own, so they
# end with this script and can signal nothing outside it. Their state is in a temporary folder.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
  state=$(mktemp -d)
  trap 'rm -rf "$state"' EXIT
  chmod 755 "$state"
  unshare --pid --fork --kill-child --mount-proc ${APART:+--net} bash "$0" --inside "$state" "$@"
  exit
fi
state=$2 records=$3
shift 3

export PATH=$PATH:/usr/sbin
hub=127.0.0.1
declare -A address=([n1]=$hub [n2]=$hub) name=([n1]=$(hostname -s) [n2]=$(hostname -s))
if [ -n "${APART:-}" ]; then
  hub=10.77.0.1 address=([n1]=10.77.0.11 [n2]=10.77.0.12) name=([n1]=n1 [n2]=n2)
  ip link set lo up
  ip link add name hub type bridge && ip address add $hub/24 dev hub && ip link set hub up
  printf '%s\n' "127.0.0.1 localhost" "$hub $(hostname -s) $(hostname)" \
    "${address[n1]} n1" "${address[n2]} n2" > "$state/hosts"
  mount --bind "$state/hosts" /etc/hosts # only in this mount namespace
fi

read -r controller port1 port2 < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(each.getsockname()[1] for each in held))')

mkdir "$state"/{controller,n1,n2}
# Slurm sets CUDA_VISIBLE_DEVICES only for character devices. These are all /dev/null.
for number in 0 1 2 3; do mknod "$state/gpu$number" c 1 3; done
cat > "$state/gres.conf" <<END
Name=gpu Type=t4 File=$state/gpu0
Name=gpu Type=a100 File=$state/gpu[1-2]
Name=gpu Type=v100-32 File=$state/gpu3
END
echo CgroupPlugin=cgroup/v1 > "$state/cgroup.conf"
cat > "$state/slurm.conf" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)($hub)
SlurmctldPort=$controller
SlurmUser=root
AuthInfo=socket=$state/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
${APART:+SlurmdTimeout=15}
${APART:+KillWait=20}
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller.pid
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
MinJobAge=86400
ReturnToService=2
NodeName=DEFAULT CPUs=8 RealMemory=64000 Gres=gpu:t4:1,gpu:a100:2,gpu:v100-32:1
NodeName=n1 NodeHostname=${name[n1]} NodeAddr=${address[n1]} Port=$port1
NodeName=n2 NodeHostname=${name[n2]} NodeAddr=${address[n2]} Port=$port2
PartitionName=DEFAULT PreemptMode=OFF
PartitionName=cpu Nodes=n1,n2 Default=YES
PartitionName=small Nodes=n1,n2
PartitionName=big Nodes=n1,n2
PartitionName=spot Nodes=n1,n2 PreemptMode=REQUEUE
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
END
export SLURM_CONF=$state/slurm.conf

(umask 077 && head -c 128 /dev/urandom > "$state/munge.key")
munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" &> "$state/munge.log" &
for _ in $(seq 100); do [ -S "$state/munge.socket" ] && break || sleep 0.1; done
slurmctld -D &> "$state/controller.log" &
for node in n1 n2; do
  enter=
  if [ -n "${APART:-}" ]; then
    touch "$state/$node".{net,uts}
    unshare --net="$state/$node.net" --uts="$state/$node.uts" hostname $node
    enter="nsenter --net=$state/$node.net --uts=$state/$node.uts"
    ip link add name $node type veth peer name eth0 netns "$state/$node.net"
    ip link set $node master hub up
    $enter sh -c "ip link set lo up; ip address add ${address[$node]}/24 dev eth0; ip link set eth0 up"
  fi
  echo "exec $enter slurmd -D -N $node &>> $state/$node.log" > "$SLURM_CONF.$node"
  bash "$SLURM_CONF.$node" &
done

idle() { [ "$(sinfo --noheader --partition cpu --states idle --format %D)" = 2 ]; }
for _ in $(seq 120); do idle && break || sleep 0.5; done
idle || { tail "$state"/*.log; exit 1; }

code=0
"$@" || code=$?
scontrol --oneliner show jobs > "$records"
exit $code
