# Two CPU nodes in the default partition, for trying a cluster out.
nodes: 2
cpus_per_task: 1
hours: 0.5
