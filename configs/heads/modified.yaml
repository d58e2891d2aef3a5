# Learns how often each class gets labeled, and takes every label to be right.
model:
  head:
    class_path: ModifiedSoftmax
    init_args: {floor: false}
