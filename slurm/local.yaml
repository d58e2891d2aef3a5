# No Slurm: the runs take turns on this machine.
local: true
