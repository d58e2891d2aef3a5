# Fashion-MNIST with six known classes, labeled from half the time to one time in fifty. The other four are garbage.
# The files come from `apt-get install dataset-fashion-mnist`.
data:
  source: /usr/share/datasets/fashion-mnist
  simulate:
    classes: {t-shirt: [0], trouser: [1], pullover: [2], sandal: [5], sneaker: [7], bag: [8]}
    label_frequency: {t-shirt: 0.5, trouser: 0.3, pullover: 0.2, sandal: 0.1, sneaker: 0.05, bag: 0.02}
