#!/bin/bash
# Test osr_bench on a real SLURM of two nodes, both on this machine. Needs root, and Debian's slurm-wlm,
# munge and iproute2. Everything runs in namespaces of its own: the only network there is loopback, and
# every server ends with this script.
set -euo pipefail

if [[ $$ != 1 ]]; then
    for program in munged slurmctld slurmd sbatch ip unshare; do
        command -v $program >/dev/null || { echo "$program is missing: install slurm-wlm, munge and iproute2." >&2; exit 1; }
    done
    [[ $EUID == 0 ]] || { echo "slurmd needs root." >&2; exit 1; }
    work_directory=$(mktemp -d)
    trap 'rm -rf "$work_directory"' EXIT
    unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$work_directory"
    exit
fi

tests=$(dirname "$(realpath "$0")")
python=$tests/../.venv/bin/python
cd "$1"
chmod 755 .
export SLURM_CONF=$PWD/slurm.conf OSR_BENCH_CACHE=$PWD/store PYTHONPATH=$tests OMP_NUM_THREADS=1
trap '[[ $? == 0 ]] || tail -n 20 ./*.log sweep/.submitit/*/*.out' EXIT

ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, the resolver tells SLURM that there is no IPv4.
hostname localhost
echo "127.0.0.1 localhost node1 node2" >hosts
mount --bind hosts /etc/hosts
mkdir state
cat >slurm.conf <<EOF
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$PWD/state
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/%n.pid
SlurmdSpoolDir=$PWD/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MailProg=/bin/true
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=2 RealMemory=16000
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=2 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES
EOF

wait_until() {
    local deadline=$((SECONDS + 180))
    while ((SECONDS < deadline)); do
        "$@" 2>/dev/null && return
        sleep 0.5
    done
    echo "Timed out: $*" >&2
    return 1
}
are_nodes_idle() { [[ $(sinfo --noheader --states=idle --format=%D) == 2 ]]; }
start_requeued_job() { scontrol update JobId="$1" StartTime=now && [[ $(squeue --noheader --jobs="$1" --format=%T) == PENDING ]]; }
is_epoch_logged() { grep -qs "epoch 1/" sweep/.submitit/*/*.out; }

mungekey --create --keyfile=munge.key
munged --foreground --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munged.pid \
    --seed-file=munge.seed &>munged.log &
wait_until test -S munge.socket
slurmctld -D &>slurmctld.log &
for node in node1 node2; do slurmd -D -N $node &>$node.log & done
wait_until are_nodes_idle

job=(model=tiny data.image_size=8 logger=csv trainer.accelerator=cpu trainer.max_epochs=30 trainer.num_nodes=2
    approach=evm --config-dir "$tests/conf")

echo "One job on two nodes, under srun"
srun --nodes=2 --ntasks-per-node=1 "$python" -m osr_bench "${job[@]}" \
    hydra.run.dir=srun cache_dir=srun_store &>srun.log

echo "The same job under two torchruns"
srun --nodes=2 --ntasks-per-node=1 "$python" -m torch.distributed.run --nnodes=2 --nproc-per-node=1 \
    --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:29500 -m osr_bench "${job[@]}" \
    hydra.run.dir=torchrun cache_dir=torchrun_store &>torchrun.log

echo "A sweep of two such jobs through submitit, the first requeued while it trains"
"$python" -m osr_bench -m hydra/launcher=slurm hydra.launcher.gpus_per_node=null hydra.launcher.cpus_per_task=2 \
    "${job[@]}" evm.tail_size=75,10 hydra.sweep.dir=sweep &>sweep.log &
sweep=$!
wait_until is_epoch_logged
running=$(squeue --noheader --states=running --format=%i)
scancel --signal=USR2 "$running"  # What SLURM sends before the time limit.
wait_until start_requeued_job "$running"
wait $sweep
grep -h "resuming from" sweep/.submitit/*/*.out

"$python" - <<'EOF'
from pathlib import Path

from harness import result, scores

assert scores(Path("srun")) == scores(Path("torchrun")) == scores(Path("sweep/0"))
assert result(Path("sweep/1"))["network"] == result(Path("sweep/0"))["network"]
print("srun, torchrun and the requeued sweep gave the same scores.")
EOF
