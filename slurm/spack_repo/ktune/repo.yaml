repo:
  namespace: ktune
  api: v2.0
