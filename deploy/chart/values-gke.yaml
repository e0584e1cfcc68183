# GKE with the GPU Operator. Container-Optimized OS allows no exec in most of /var.
stateDir: /var/lib/toolbox/sublet
