# Ray's VM launcher on AWS, with spot GPU workers that scale from zero: ray up infra/vm-cluster.yaml
# Replace the image with the one in your registry, and create two roles that can use your bucket,
# each with an instance profile of its name: midface-worker, and midface-head with head-policy.json.
cluster_name: midface
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: midface:0.3.0
  container_name: midface
  run_options: [--ulimit nofile=65536:65536]
  # Ray passes only --runtime=nvidia, which exposes no GPU without this variable.
  worker_run_options: [--env NVIDIA_VISIBLE_DEVICES=all]

# `ray get-auth-token --generate` creates this token. All nodes and `midface submit` must share it.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # The head node runs the driver and no workers.
    node_config:
      InstanceType: m6i.xlarge
      # CUDA 13 needs driver 580 or later, and Ray's default image is Ubuntu 18.04.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: midface-head}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: midface-worker}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

setup_commands: []  # The image has everything.
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
