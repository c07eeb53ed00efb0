#!/usr/bin/env bash
# Runs several jobs or tuning slots on each GPU under MPS. Submit it again to resume.
#SBATCH --job-name=ktune
#SBATCH --output=ktune-%j.log
#SBATCH --time=01:00:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
# Ask for whole GPUs, not gres/mps: ktune-slurm starts a private MPS daemon for each GPU.
#SBATCH --gres=gpu:2
# At least one core for each slot.
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
# If one of several nodes fails, its work moves to the others.
#SBATCH --no-kill

ktune='ktune-slurm'
# --mps-share P makes floor(100/P) slots on each GPU.
arguments=(run jobs.txt --mps-share 25)

# exec lets ktune-slurm receive signals sent to this script, such as --signal=B:USR1.
exec "$ktune" "${arguments[@]}"
