# Short slices that may be taken away at any time. Name your preemptible partition or QOS.
# partition: preempt
gpus_per_node: 1
cpus_per_task: 8
memory: 32G
hours: 1
max_requeues: 200
