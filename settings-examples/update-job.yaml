# Applies one node's NODE.update.toml through Bottlerocket's API socket. See docs/recipes.md.
# Replace ${NODE} with the Node's name, and ${IMAGE} with an image that it can pull, such as the agent's.
apiVersion: batch/v1
kind: Job
metadata:
  name: hybrid-update
  namespace: kube-system
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 300
  template:
    spec:
      nodeName: "${NODE}"
      restartPolicy: Never
      hostNetwork: true
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      initContainers:
        - name: apply
          image: "${IMAGE}"
          # The host's own client is static, so it runs in any image.
          command: [/host/apiclient, apply, "file:///update/settings.toml"]
          securityContext: &may-use-the-socket
            runAsUser: 0
            # An ordinary pod's SELinux type may not.
            seLinuxOptions: {user: system_u, role: system_r, type: control_t, level: s0}
          volumeMounts: &mounts
            - {name: socket, mountPath: /run/api.sock}
            - {name: client, mountPath: /host/apiclient, readOnly: true}
            - {name: update, mountPath: /update, readOnly: true}
      containers:
        # For a node that has had no agent.
        - name: enable
          image: "${IMAGE}"
          command: [/host/apiclient, set, host-containers.hybrid-setup.superpowered=true, host-containers.hybrid-setup.enabled=true]
          securityContext: *may-use-the-socket
          volumeMounts: *mounts
      volumes:
        - name: socket
          hostPath: {path: /run/api.sock, type: Socket}
        - name: client
          hostPath: {path: /usr/bin/apiclient, type: File}
        - name: update
          secret: {secretName: hybrid-update}
