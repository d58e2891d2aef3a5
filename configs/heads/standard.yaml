# Cross-entropy. Unlabeled images count as garbage; with model.garbage false they are ignored.
model:
  head: StandardSoftmax
