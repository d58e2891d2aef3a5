# The standard head with label smoothing.
model:
  head:
    class_path: SmoothedSoftmax
    init_args: {smoothing: 0.1}
