# conceptray on AWS: a head, and spot GPU and CPU workers that scale from zero. docs/cluster.md has the steps.
# Replace each value marked EDIT.
cluster_name: conceptray
max_workers: 16
idle_timeout_minutes: 2
upscaling_speed: 4.0

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-cpu # torch's wheels bring their own CUDA libraries.
  container_name: conceptray

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # Only the driver runs here.
    node_config:
      InstanceType: r7a.2xlarge
      ImageId: &image ami-00000000000000000 # EDIT: one release of the Deep Learning Base GPU AMI (Ubuntu)
      BlockDeviceMappings: &disk
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, VolumeType: gp3, Encrypted: true } }
      IamInstanceProfile: { Name: conceptray-head } # EDIT: may list and start workers, and read and write your bucket
      # Without a group of your own, Ray makes one that opens SSH to everyone.
      SecurityGroupIds: &groups [sg-00000000000000000] # EDIT: admits its own members, and SSH from your address
      MetadataOptions: &metadata { HttpTokens: required }
  gpu_spot:
    min_workers: 0
    max_workers: 8
    resources: { CPU: 16, GPU: 1 }
    docker: &gpus { worker_run_options: [--gpus=all] } # Docker refuses this option on a machine without one.
    node_config:
      InstanceType: g6.4xlarge
      InstanceMarketOptions: { MarketType: spot }
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: &worker { Name: conceptray-worker } # EDIT: may read and write your bucket
      SecurityGroupIds: *groups
      MetadataOptions: *metadata
  gpu_on_demand:
    min_workers: 0
    max_workers: 0 # Where spot machines are scarce, swap this with gpu_spot's.
    resources: { CPU: 16, GPU: 1 }
    docker: *gpus
    node_config:
      InstanceType: g6.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *worker
      SecurityGroupIds: *groups
      MetadataOptions: *metadata
  cpu_spot:
    # For sweeps and Ray Train, so that the GPUs can go when embedding ends.
    min_workers: 0
    max_workers: 8
    resources: { CPU: 16 }
    node_config:
      InstanceType: m7a.4xlarge
      InstanceMarketOptions: { MarketType: spot }
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *worker
      SecurityGroupIds: *groups
      MetadataOptions: *metadata

file_mounts:
  ~/project: .
rsync_exclude: ["**/.git", "**/.venv", "**/runs"]
rsync_filter: [.gitignore]

setup_commands:
  - pip install --constraint ~/project/constraints.txt ~/project
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
