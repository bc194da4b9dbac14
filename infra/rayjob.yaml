# One training on Kubernetes, with KubeRay 1.6 or newer. docs/deploy.md has the steps.
# Set the image and the entrypoint. The Secret `actionrec` holds the addresses and keys.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: actionrec-train
spec:
  entrypoint: actionrec train s3://YOUR-BUCKET/clips --recipe tsn-two-stream train.device=gpu train.workers=2
  # A retry gets a new cluster, and resumes from the store and the checkpoint on S3.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay makes a random token and gives it to every Ray container.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          restartPolicy: Never
          securityContext: &pod-security
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-head
              image: &image YOUR-REGISTRY/actionrec:0.1.0
              envFrom: &settings
                - secretRef: {name: actionrec}
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      # Decoding and optical flow.
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *pod-security
            containers:
              - name: ray-worker
                image: *image
                envFrom: *settings
                securityContext: *container-security
                resources:
                  limits: {cpu: "8", memory: 16Gi}
                volumeMounts: &shm-mount
                  - {name: shm, mountPath: /dev/shm}
            # Loader processes pass batches through /dev/shm. It counts towards the memory limit.
            volumes: &shm
              - {name: shm, emptyDir: {medium: Memory}}
      # Training, and extractors that are networks. train.device=gpu makes the job wait for them.
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *pod-security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                envFrom: *settings
                securityContext: *container-security
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                volumeMounts: *shm-mount
            volumes: *shm
