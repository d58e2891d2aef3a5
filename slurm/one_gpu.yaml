# One GPU. Copy a profile and add what your cluster needs; the commented keys work in all of them.
gpus_per_node: 1
cpus_per_task: 8
memory: 32G
hours: 4
# partition: gpu
# account: my-project
# qos: normal
# constraint: a100
# setup:
#   - module load cuda
#   - export HF_HUB_OFFLINE=1 WANDB_MODE=offline  # For nodes with no network.
# sbatch: {mail-type: END}
