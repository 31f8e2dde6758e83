# Runs one job on a dedicated cluster. Replace BUCKET.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: midface-celeba
spec:
  entrypoint: >-
    midface run /opt/midface/jobs/celeba.toml --address auto
    --data s3://BUCKET/data --store s3://BUCKET/runs/celeba
  backoffLimit: 3  # A retry skips the shards that are already finished.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token  # KubeRay keeps the token in a Secret.
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # The head node runs the driver and no workers.
      template:
        spec:
          serviceAccountName: midface  # Bind it to a role with access to your bucket.
          containers:
            - name: head
              image: midface:0.3.0  # In each group, use the image in your registry.
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: midface
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: midface:0.3.0
                resources:
                  requests: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
