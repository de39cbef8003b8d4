# From the checkout, once aws-roles.yaml is deployed: ray up clusters/aws.yaml
# docs/clusters.md has every step.
cluster_name: dash-ray
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5
auth_mode: token # `ray up` copies your ~/.ray/auth_token to the nodes

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # `ray down` leaves no disk to pay for
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0, GPU: 0}
    max_workers: 0
    node_config:
      InstanceType: r6i.xlarge # 4 vCPUs, 32 GiB
      IamInstanceProfile: {Name: dash-ray-head}
      <<: &machine
        # torch's CUDA 13 wheels need driver 580 or later.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    resources: {CPU: 8, GPU: 1}
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g6.2xlarge # one L4, 8 vCPUs, 32 GiB
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: dash-ray-worker}
      <<: *machine

file_mounts:
  ~/dash-ray: clusters
setup_commands:
  - bash ~/dash-ray/install.sh
head_setup_commands: [] # Ray's default would change a pinned package
worker_setup_commands: []

# The launcher exports OMP_NUM_THREADS=1, which would hold every job to one thread.
# Without an empty report URL, Ray reports that reports are off.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; unset OMP_NUM_THREADS;
    RAY_enable_autoscaler_v2=1 RAY_USAGE_STATS_REPORT_URL=
    ray start --head --port=6379 --num-cpus=0 --num-gpus=0 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; unset OMP_NUM_THREADS;
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
