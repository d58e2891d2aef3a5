# Handwritten digits with most labels hidden: four known classes, and six that no label mentions.
data:
  source: digits
  simulate:
    classes: {zero: [0], one: [1], two: [2], three: [3]}
    label_frequency: {zero: 0.5, one: 0.4, two: 0.3, three: 0.2}
