# Real photos on one GPU: up to about a million of them, with a thousand labels or more.
#
#   python -m pu_lightning fit --config configs/one_gpu.yaml --data.source photos
#
# With fewer labels, use plain `fit`, which keeps the backbone frozen.
model:
  backbone: vit_small_patch14_dinov2.lvd142m
  frozen: false  # A frozen fit still comes first, and is the result if fine-tuning does not beat it.
  flip: true  # Remove it for text, and wherever left differs from right.
data:
  image_size: 224  # A multiple of 14. At 112, a step is about a quarter of the work.
  batch_size: 128  # The rate and the steps follow from it.
trainer:
  accelerator: gpu
  devices: 1
  # accumulate_grad_batches: 2  # If the GPU runs out of memory. The batch stays the same.
