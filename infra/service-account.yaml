# The pods' service account. Give it a cloud role with access to your bucket.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: midface
