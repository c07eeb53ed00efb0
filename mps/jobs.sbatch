#!/bin/bash
# Runs a file of jobs, one shell line each, four at a time on every GPU under MPS.
#
#   sbatch mps/jobs.sbatch jobs.txt
#   sbatch --nodes=4 --gres=gpu:4 mps/jobs.sbatch jobs.txt --mps-memory 18G
#   SHARE=50 sbatch mps/jobs.sbatch jobs.txt
#
# It asks for whole GPUs: with gres/mps, Slurm would use only one GPU of each node.
# Submitting it again from the same directory runs only the jobs that have not succeeded.
#
#SBATCH --job-name=mps-jobs
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:8
# All of the node's cores and memory.
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=01:00:00
# A signal two minutes before the time limit lets jobs detach from MPS before Slurm kills them.
#SBATCH --signal=USR1@120
#SBATCH --no-kill

exec "${KTUNE:-ktune-slurm}" --mps-share "${SHARE:-25}" run "${@:?give a file of jobs}"
