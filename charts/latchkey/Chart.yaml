apiVersion: v2
name: latchkey
description: Registry logins, ACR identities and cloud.conf for the nodes of Cluster API's ClusterClass clusters
type: application
# "make release" sets both.
version: 0.1.0
appVersion: v0.1.0
keywords: [cluster-api, runtime-extension, azure, openstack, windows]
