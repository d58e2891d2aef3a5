# Several nodes. data.batch_size is over all GPUs, so raise it to keep them busy: see configs/many_nodes.yaml.
nodes: 4
gpus_per_node: 8
cpus_per_task: 8
memory: 256G
hours: 12
