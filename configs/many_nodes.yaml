# A large semi-supervised run: labeled photos, and millions of unlabeled ones in tar shards.
#
#   python -m pu_lightning submit --config configs/many_nodes.yaml --slurm slurm/multi_node.yaml \
#       --data.source labeled --data.unlabeled shards --run_dir runs/large --dry_run
#
# Read the plan that this prints, and then submit without --dry_run.
model:
  backbone: vit_base_patch14_dinov2.lvd142m
  frozen: false
  flip: true  # Remove it for text, and wherever left differs from right.
  consistency: if_closed  # Pseudo-labels for the pile, unless it holds garbage. The head learns from it either way.
data:
  image_size: 224
  # Over all GPUs: 64 for each of 32. Change it with their number, and the rate, warm-up and steps follow.
  batch_size: 2048
  # Each rank decodes its images straight from the shards. A cache would take 150 GB for each million.
  cache: false
trainer:
  accelerator: gpu
  # max_epochs: 3  # By default, it draws ten times as many images as there are.
