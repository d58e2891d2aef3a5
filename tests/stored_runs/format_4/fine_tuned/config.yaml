# format 4
run_dir: /tmp/stored_runs/fine_tuned
seed_everything: 0
data:
  source: /tmp/stored_runs/pets
  labels: null
  unlabeled: null
  answers: null
  random_labels: auto
  image_size: 16
  batch_size: 16
  image_column: null
  label_column: null
  id_column: null
  odd_labels: ask
  bands: null
  framing: whole
  simulate: null
  workers: 2
  cache: true
  cache_dir: ~/.cache/pu_lightning
model:
  backbone: small_convnet
  weights: null
  pretrained: false
  frozen: false
  backbone_args:
    width: 4
  head:
    class_path: pu_lightning.heads.ModifiedSoftmax
    init_args:
      floor: true
  garbage: if_seen
  lr: 0.002
  weight_decay: 0.05
  optimizer: null
  augmentation: strong
  flip: false
  consistency: if_closed
  teacher: null
trainer:
  max_steps: 40
  max_epochs: null
  precision: 32-true
  compile: false
  accelerator: auto
  devices: auto
  strategy: auto
  accumulate_grad_batches: 1
  val_check_interval: null
  check_val_every_n_epoch: null
  log_every_n_steps: 50
  enable_progress_bar: true
  checkpoint_minutes: 10.0
  callbacks:
  - class_path: tests.faults.FixTeacher
    init_args:
      step: 20
wandb:
  mode: auto
  project: null
  entity: null
  group: null
  images: false
  model: false
