# The modified head with a negative floor: it also learns how often labels are wrong.
model:
  head:
    class_path: ModifiedSoftmax
    init_args: {floor: true}
