# Any pod answers for any series.
apiVersion: v1
kind: Service
metadata:
  name: streamreg
  labels: {app.kubernetes.io/name: streamreg}
spec:
  selector: {app.kubernetes.io/name: streamreg}
  ports:
    - {name: http, port: 8080, targetPort: http}
