#!/usr/bin/env bash
# Tunes a spec, or runs a list of jobs, on one node. Submit it again to resume.
#SBATCH --job-name=ktune
#SBATCH --output=ktune-%j.log
#SBATCH --time=01:00:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
# Most of the time goes to compiling, and Slurm's default is one core.
#SBATCH --cpus-per-task=16

ktune='ktune-slurm'
arguments=(python-free spec.yaml)

"$ktune" "${arguments[@]}"
