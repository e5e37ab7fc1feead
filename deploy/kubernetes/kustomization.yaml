# Edit config.yaml and the image below, make the Secret (docs/deployment.md), and then:
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
images:
  - {name: streamreg, newName: registry.example.com/streamreg, newTag: 0.1.0}
# The name carries a hash of the content, so a change restarts the pods.
configMapGenerator:
  - {name: streamreg, files: [config.yaml]}
