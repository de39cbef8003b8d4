# For KubeRay 1.6 or later. Replace the image with one built from the Dockerfile beside this file.
# docs/clusters.md has every step, and gives the two service accounts their bucket.
apiVersion: v1
kind: ServiceAccount
metadata: {name: dash-ray-head} # KubeRay lets this one scale the cluster
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: dash-ray-worker}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: dash-ray}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token} # KubeRay makes the token, in a Secret named after the cluster
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}

  headGroupSpec:
    serviceType: ClusterIP # reached through kubectl port-forward
    enableIngress: false
    rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
    template:
      metadata:
        annotations: # the driver lives here
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
          karpenter.sh/do-not-disrupt: "true"
      spec:
        serviceAccountName: dash-ray-head
        restartPolicy: Never
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:
                    - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                    - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                    - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
        containers:
          - name: ray-head
            image: &image DASH_RAY_IMAGE
            resources:
              requests: {cpu: "3", memory: 24Gi, ephemeral-storage: 100Gi}
              limits: {memory: 24Gi}
            env:
              - {name: RAY_USAGE_STATS_REPORT_URL, value: ""} # or Ray reports that reports are off

  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {num-cpus: "6", num-gpus: "1"}
      template:
        spec:
          serviceAccountName: dash-ray-worker
          restartPolicy: Never # the autoscaler replaces a lost worker
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms: # any one: GKE, an EKS node group, Karpenter
                  - matchExpressions:
                      - {key: cloud.google.com/gke-spot, operator: In, values: ["true"]}
                  - matchExpressions:
                      - {key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}
                  - matchExpressions:
                      - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              resources: # fits a node with 8 vCPUs and 32 GiB
                requests: {cpu: "6", memory: 24Gi, ephemeral-storage: 100Gi}
                limits: {memory: 24Gi, nvidia.com/gpu: "1"}
