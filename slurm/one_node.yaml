# Every GPU of one node, with a process each.
gpus_per_node: 8
cpus_per_task: 8
memory: 256G
hours: 12
