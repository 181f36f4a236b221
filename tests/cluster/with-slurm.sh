#!/usr/bin/env bash
# Runs a command beside a one-node Slurm with four pretend GPUs. Needs root, slurm-wlm, munge and iproute2.
#
# Slurm gets namespaces of its own: it sees only loopback, the machine's /etc/slurm stays as it is,
# and every daemon and job ends when the command does.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
    if [ "$(id -u)" != 0 ] || [ "$(command -v slurmctld munged ip | wc -l)" -lt 3 ]; then
        echo "This needs root, and Debian's slurm-wlm, munge and iproute2." >&2
        exit 1
    fi
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    unshare --net --mount --pid --fork --mount-proc --kill-child bash "$0" --inside "$state" "$@"
    exit
fi
state=$2
shift 2

ip link set lo up
ip address add 127.0.0.2/8 dev lo # Without a second address, Slurm resolves not even 127.0.0.1.

chmod 755 "$state"
mkdir "$state"/{etc,controller,spool}
mount --bind "$state/etc" /etc/slurm # Not SLURM_CONF, which Snakemake's plugin removes before srun.
unset SLURM_CONF
host=$(hostname -s)
cat >"$state/etc/slurm.conf" <<EOF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MinJobAge=3600
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 RealMemory=32000 Gres=gpu:4
PartitionName=main Nodes=$host Default=YES State=UP
EOF
echo "CgroupPlugin=cgroup/v1" >"$state/etc/cgroup.conf"
echo "Name=gpu File=$state/gpu[0-3]" >"$state/etc/gres.conf"
for number in 0 1 2 3; do mknod "$state/gpu$number" c 1 3; done

(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munge.pid" --log-file="$state/munge.log" --seed-file="$state/munge.seed"
slurmctld
slurmd

for _ in $(seq 60); do
    if [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; then
        PUBDEF_TEST_SLURM=1 "$@"
        exit
    fi
    sleep 1
done
echo "Slurm did not start." >&2
tail -n 20 "$state"/*.log >&2
exit 1
