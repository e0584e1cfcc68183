# k3s with the driver and the container toolkit installed on the host, and no GPU Operator.
# Label the GPU nodes nvidia.com/gpu.present=true yourself. With the operator, leave this file out.
followDriverUpgrades: false
runtimeClassName: nvidia # k3s makes it when it finds the toolkit
