# Applies one node's NODE.update.toml through Bottlerocket's API socket. See docs/updates.md.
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
      containers:
        - name: apply
          image: "${IMAGE}"
          # The host's own client is static, so it runs in any image.
          command: [/host/apiclient, apply, "file:///update/settings.toml"]
          securityContext:
            runAsUser: 0
            # An ordinary pod's SELinux type may not use the socket.
            seLinuxOptions: {user: system_u, role: system_r, type: control_t, level: s0}
          volumeMounts:
            - {name: socket, mountPath: /run/api.sock}
            - {name: client, mountPath: /host/apiclient, readOnly: true}
            - {name: update, mountPath: /update, readOnly: true}
      volumes:
        - name: socket
          hostPath: {path: /run/api.sock, type: Socket}
        - name: client
          hostPath: {path: /usr/bin/apiclient, type: File}
        - name: update
          secret: {secretName: hybrid-update}
